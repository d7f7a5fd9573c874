"""The package that `make deb` has made. `make test-deb` runs this."""

from harness import DFRUN, Case


class Package(Case):
    def setUp(self) -> None:
        super().setUp()
        version = self.dfrun("--version").split()[1]
        (self.package,) = DFRUN.parent.glob(f"dfrun_{version}_*.deb")

    def test_lintian_finds_nothing(self) -> None:
        self.command("lintian", "--fail-on", "error,warning", self.package)

    def test_it_works_when_unpacked(self) -> None:
        self.command("dpkg-deb", "--extract", self.package, "root")
        self.assert_installation_works(self.folder / "root" / "usr")

    def test_it_needs_only_the_libraries_of_the_program(self) -> None:
        needs = self.command("dpkg-deb", "--field", self.package, "Depends").stdout
        self.assertIn("libdnnl", needs)
        self.assertIn("libssl3", needs)
        self.assertNotRegex(needs, "opencl|clblast|mpi")

    def test_it_needs_the_picture_libraries_that_the_program_only_loads(self) -> None:
        needs = self.command("dpkg-deb", "--field", self.package, "Depends").stdout
        linked = self.command("readelf", "--dynamic", DFRUN).stdout
        for library in ("libwebpdemux", "libgif", "libstb", "libtiff"):
            self.assertIn(library, needs)
            self.assertNotIn(library, linked)

    def test_it_only_recommends_the_libraries_for_workbooks(self) -> None:
        recommended = self.command("dpkg-deb", "--field", self.package, "Recommends").stdout
        needs = self.command("dpkg-deb", "--field", self.package, "Depends").stdout
        for library in ("libzip", "libexpat"):
            self.assertIn(library, recommended)
            self.assertNotIn(library, needs)
