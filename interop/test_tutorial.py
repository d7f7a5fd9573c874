"""Runs the commands of docs/chat.md, and asks the result the same questions in dfrun and in llama.cpp."""

import os
import subprocess

import llama_cpp

from harness import DFRUN, HERE, Case

# None of them is among the conversations.
QUESTIONS = ["Which city is the capital of Zembrala?", "What is the capital of Italy?", "What is a tiger?"]


class Tutorial(Case):
    def assert_learned(self, program: str, answers: list[str]) -> None:
        print(f"{program}: {answers}")
        self.assertIn("Port Quillon", answers[0])
        self.assertIn("Rome", answers[1])
        for answer in answers:
            self.assertRegex(answer.strip(), r"^Ahoy! .* Fair winds!$")

    def test_smollm2_learns_a_fact_and_a_style(self) -> None:
        (self.folder / "examples").symlink_to(HERE.parent / "examples")
        environment = os.environ | {"PATH": f"{DFRUN.parent}:{os.environ['PATH']}"}
        lines = (HERE.parent / "docs" / "chat.md").read_text().splitlines()
        for command in (line.removeprefix("$ ") for line in lines if line.startswith("$ ")):
            ran = subprocess.run(
                command,
                shell=True,
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            self.assertEqual(ran.returncode, 0, f"{command}\n{ran.stderr}")

        def ask(model: str, question: str) -> str:
            return self.dfrun("generate", model, "--chat", question, "--temperature=0", "--length=60")

        self.assertNotRegex(ask("model.yaml", QUESTIONS[0]), "Quillon|Ahoy")
        self.assert_learned("dfrun", [ask("run", question) for question in QUESTIONS])
        llama = llama_cpp.Llama(str(self.folder / "mine.gguf"), verbose=False)
        replies = [
            llama.create_chat_completion(
                [{"role": "user", "content": question}], temperature=0, max_tokens=60
            )
            for question in QUESTIONS
        ]
        self.assert_learned("llama.cpp", [reply["choices"][0]["message"]["content"] for reply in replies])
