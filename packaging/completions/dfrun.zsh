#compdef dfrun
# Completion for zsh. The words come from the program: see cli/complete.h.

local -a offers expl
offers=(${(f)"$(${(Q)~words[1]} --complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)"})

[[ $offers[1] == :* ]] && compset -P '*='
case $offers[1] in
    :files) _files ;;
    :folders) _files -/ ;;
    :models) _files -g '*.y(|a)ml(-.)' ;;
    *[.=]) _wanted keys expl key compadd -S '' -a offers ;;
    *)
        offers=("${(@)offers//:/\\:}")
        offers=("${(@)offers/$'\t'/:}")
        _describe word offers
        ;;
esac
