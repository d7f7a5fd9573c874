# Completion for bash, on top of bash-completion. The words come from the program: see cli/complete.h.
# shellcheck shell=bash

_dfrun() {
    # shellcheck disable=SC2034 # _init_completion sets all four
    local cur prev words cword program offers
    _init_completion -n =: || return
    program=${words[0]/#\~/$HOME}
    # A word may have its opening quote, as in --set 'train.opt
    local arguments=("${words[@]:1:cword-1}" "${cur#[\"\']}")
    mapfile -t offers < <("$program" --complete "${arguments[@]}" 2>/dev/null | cut -f1)

    # Readline replaces only $2, which is what follows the word's last '=' or ':'.
    local kept=${arguments[-1]%"$2"}
    [[ $cur == [\"\']* ]] || cur=${cur##*=}
    case ${offers[0]-} in
        :files) _filedir ;;
        :folders) _filedir -d ;;
        :models) _filedir 'y?(a)ml' ;;
        *)
            COMPREPLY=("${offers[@]#"$kept"}")
            [[ ${offers[0]-} != *[.=] ]] || compopt -o nospace
            ;;
    esac
}

complete -F _dfrun dfrun
