"""make install, make uninstall and make dist."""

import shutil
import tarfile
import unittest
from pathlib import Path

from harness import DFRUN, ROOT, Case


def files_under(folder: Path) -> set[str]:
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


class Install(Case):
    def test_a_staged_installation_works_wherever_it_is_moved(self) -> None:
        self.make("install", f"DESTDIR={self.folder}/stage area", "PREFIX=/opt/my tools")
        prefix = (self.folder / "stage area/opt/my tools").rename(self.folder / "moved")
        self.assertEqual(files_under(self.folder / "stage area"), set())
        self.assertLessEqual(
            {
                "share/man/man1/dfrun.1",
                "share/man/man5/dfrun.5",
                "share/bash-completion/completions/dfrun",
                "share/zsh/site-functions/_dfrun",
            },
            files_under(prefix),
        )
        self.assertEqual(files_under(prefix / "include"), files_under(ROOT / "include"))
        self.assert_installation_works(prefix)

    def test_every_header_can_be_installed_alone(self) -> None:
        self.make("install-header", f"PREFIX={self.folder}/local")
        self.assertEqual(files_under(self.folder / "local/include"), files_under(ROOT / "include"))

    def test_a_bare_copy_of_the_program_has_the_blocks(self) -> None:
        program = shutil.copy(DFRUN, self.folder)
        model = shutil.copy(ROOT / "configs/resnet18.yaml", self.folder)
        self.assertIn("layer4.1.conv2", self.command(program, "check", model, "--no-data").stdout)

    def test_a_plugin_builds_against_it_and_is_found_through_a_link_to_the_program(self) -> None:
        self.make("install", "PREFIX=~/local")
        prefix = self.folder / "local"
        source = prefix / "share/dfrun/examples/plugin"
        self.command("make", "-C", source, f"PREFIX={prefix}", f"OUT={prefix}")
        (prefix / "lib/dfrun").mkdir(parents=True, exist_ok=True)
        (prefix / "libdfrun-fpga.so").rename(prefix / "lib/dfrun/libdfrun-fpga.so")
        (self.folder / "link").symlink_to(prefix / "bin/dfrun")
        self.write_model()
        self.command(self.folder / "link", "train", "model.yaml", "--devices", "fpga:0")

    def test_uninstalling_removes_its_own_files_and_no_others(self) -> None:
        prefix = self.folder / "local"
        others = {"bin/other", "lib/dfrun/libdfrun-mine.so", "share/dfrun/configs/mine.yaml"}
        for name in others:
            (prefix / name).parent.mkdir(parents=True)
            (prefix / name).touch()
        self.make("install", f"PREFIX={prefix}")
        self.make("uninstall", f"PREFIX={prefix}")
        self.assertEqual(files_under(prefix), others)
        self.assertFalse((prefix / "share/doc/dfrun").exists())
        self.assertIn("is not installed under", self.make("uninstall", f"PREFIX={prefix}", status=2).stderr)

    def test_installing_again_leaves_no_plugin_of_the_earlier_version(self) -> None:
        earlier = self.folder / "earlier"
        earlier.mkdir()
        (earlier / "dfrun").symlink_to(DFRUN)
        (earlier / "libdfrun-old.so").touch()
        stale = self.folder / "local/lib/dfrun/libdfrun-old.so"
        self.make("install", "PREFIX=~/local", f"BUILD={earlier}")
        self.assertTrue(stale.exists())
        self.make("install", "PREFIX=~/local")
        self.assertFalse(stale.exists())

    @unittest.skipUnless((ROOT / ".git").exists(), "this is no git checkout")
    def test_the_archive_is_named_for_the_version(self) -> None:
        name = self.dfrun("--version").splitlines()[0].replace(" ", "-")
        self.make("dist", f"BUILD={self.folder}")
        with tarfile.open(self.folder / f"{name}.tar.gz") as archive:
            self.assertIn(f"{name}/Makefile", archive.getnames())
