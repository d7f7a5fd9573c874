"""Presses Tab in a real bash and a real zsh."""

import os
import pty
import re
import select
import subprocess

from harness import DFRUN, PATIENCE_SECONDS, ROOT, Case

COMPLETIONS = ROOT / "packaging" / "completions"

# What is typed after "dfrun ", and the words after Tab and then "@".
KEYSTROKES = {
    "tr": "train|@",
    "help pre": "help|predict|@",
    "--ver": "--version|@",
    "train mod": "train|model.yaml|@",
    "train --seed 1 my": "train|--seed|1|my net.yml|@",
    "train model.yaml --stop": "train|model.yaml|--stop-after|@",
    "eval model.yaml --stop": "eval|model.yaml|--stop@",
    "train --strategy p": "train|--strategy|pipeline|@",
    "train --strategy=p": "train|--strategy=pipeline|@",
    "check --dump-graph=exp": "check|--dump-graph=expanded|@",
    "check --dump-graph mod": "check|--dump-graph|model.yaml|@",
    "check --graph-format j": "check|--graph-format|json|@",
    "train --out mo": "train|--out|more/@",
    "train --out=mo": "train|--out=more/@",
    "predict --data x=poi": "predict|--data|x=points.csv|@",
    "train --devices cpu:1,cp": "train|--devices|cpu:1,cpu:0|@",
    "train --place logits=1/cp": "train|--place|logits=1/cpu:0|@",
    "train --set train.opt": "train|--set|train.optimizer.@",
    "train --set train.optimizer.l": "train|--set|train.optimizer.lr=@",
    "train --set train.optimizer.type=s": "train|--set|train.optimizer.type=sgd|@",
    "init t --delimiter se": "init|t|--delimiter|semicolon|@",
    "init im": "init|images|@",
    "devices --test cp": "devices|--test|cpu:0|@",
}


class Completions(Case):
    def read_until(self, terminal: int, pattern: str) -> str:
        screen = ""
        while not (found := re.search(pattern, screen)):
            self.assertTrue(select.select([terminal], [], [], PATIENCE_SECONDS)[0], screen)
            screen += os.read(terminal, 4096).decode(errors="replace")
        return found[1]

    def try_keystrokes(self, shell: list[str], setup: str) -> None:
        self.write_model()
        (self.folder / "more").mkdir()
        (self.folder / "modes.txt").touch()
        (self.folder / "my net.yml").touch()
        terminal, other_end = pty.openpty()
        self.addCleanup(os.close, terminal)
        process = subprocess.Popen(
            shell,
            cwd=self.folder,
            env=self.environment | {"TERM": "xterm", "PATH": f"{DFRUN.parent}:{os.environ['PATH']}"},
            stdin=other_end,
            stdout=other_end,
            stderr=other_end,
            start_new_session=True,
        )
        os.close(other_end)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        os.write(terminal, f"""{setup}; show() {{ shift; (IFS='|'; echo "<""<$*>"">"); }}\n""".encode())
        for typed, wanted in KEYSTROKES.items():
            with self.subTest(typed):
                os.write(terminal, f"dfrun {typed}\t@\x01show \n".encode())
                words = self.read_until(terminal, "<<(.*)>>")
                self.assertEqual(words, wanted)

    def test_bash(self) -> None:
        setup = f". /usr/share/bash-completion/bash_completion; . '{COMPLETIONS}/dfrun.bash'"
        self.try_keystrokes(["bash", "--norc", "-i"], setup)

    def test_zsh(self) -> None:
        (self.folder / "functions").mkdir()
        (self.folder / "functions" / "_dfrun").symlink_to(COMPLETIONS / "dfrun.zsh")
        setup = "bindkey -e; fpath+=~/functions; autoload compinit; compinit -uD"
        self.try_keystrokes(["zsh", "-f", "-i"], setup)

    def test_every_flag_of_every_command_is_offered(self) -> None:
        commands = [line.split("\t")[0] for line in self.dfrun("--complete", "").splitlines()]
        self.assertEqual(commands, re.findall(r"^  (\w+) ", self.dfrun("--help"), re.M))
        for command in commands:
            offered = [line.split("\t")[0] for line in self.dfrun("--complete", command, "-").splitlines()]
            self.assertEqual(offered, re.findall(r"^  (--[\w-]+)", self.dfrun(command, "--help"), re.M))
