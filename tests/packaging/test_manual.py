"""Keeps the man pages in step with the program. For attributes and keys, see tests/parser/manual_test.c."""

import json
import re

from harness import ROOT, Case

PROGRAM_FOLDERS = ("base", "graph", "parser", "rewrite", "devices", "io", "engine", "rpc", "run", "cli")


def section(page: str, title: str) -> str:
    return (ROOT / "man" / page).read_text().split(f"\n.Sh {title}\n")[1].split("\n.Sh ")[0]


def item_heads(text: str) -> str:
    return "\n".join(re.findall(r"^\.It (Xo\n(?s:.*?)\.Xc|.*)", text, re.M))


class Manual(Case):
    def commands(self) -> set[str]:
        return set(re.findall(r"^  (\w+) ", self.dfrun("--help"), re.M))

    def flags(self, command: str) -> set[str]:
        return set(re.findall(r"^  --([\w-]+)", self.dfrun(command, "--help"), re.M))

    def test_it_has_exactly_the_commands(self) -> None:
        self.assertEqual(
            set(re.findall(r"\.Nm\n\.Cm (\w+)", section("dfrun.1", "SYNOPSIS"))), self.commands()
        )
        overview = section("dfrun.1", "DESCRIPTION").split("\n.Ss ")[0]
        self.assertEqual(set(re.findall(r"^\.It Cm (\w+)", overview, re.M)), self.commands())

    def test_it_has_exactly_the_flags(self) -> None:
        described = set(re.findall(r"Fl -([\w-]+)", item_heads(section("dfrun.1", "DESCRIPTION"))))
        self.assertEqual(described, {"version", "complete"}.union(*map(self.flags, self.commands())))

    def test_the_flags_under_a_command_are_that_command_s(self) -> None:
        parts = re.findall(r"\.Ss Flags of (.*?)\n(.*?)\n\.El", section("dfrun.1", "DESCRIPTION"), re.S)
        self.assertTrue(parts)
        for title, text in parts:
            for command in re.split(", | and ", title):
                self.assertLessEqual(set(re.findall(r"Fl -([\w-]+)", item_heads(text))), self.flags(command))

    def test_it_has_exactly_the_ops(self) -> None:
        ops = json.loads(self.dfrun("schema"))["definitions"]["op"]["anyOf"]
        heads = item_heads(section("dfrun.5", "OPS"))
        described = set(re.findall(r"\w+", " ".join(re.findall(r"\bIc ((?:\w+ , )*\w+)", heads))))
        self.assertEqual(described, {op["const"] for op in ops if "const" in op})

    def test_it_has_exactly_the_variables(self) -> None:
        sources = [path.read_text() for folder in PROGRAM_FOLDERS for path in (ROOT / folder).rglob("*.[ch]")]
        read = set(re.findall(r'"(DFRUN_[A-Z0-9_]+)"', "".join(sources)))
        self.assertEqual(set(re.findall(r"DFRUN_\w+", item_heads(section("dfrun.1", "ENVIRONMENT")))), read)
