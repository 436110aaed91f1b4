"""The public headers are the whole API: all of it is documented, and nothing else is exported."""

import unittest
from pathlib import Path

import declarations
from harness import BUILD, CACHE, HEADERS, SOURCE, new_folder, run, symbols


def parse(headers: list[Path]) -> list[declarations.Declaration]:
    folders = [SOURCE / "include", Path(CACHE["EINLOOM_GGML_HEADERS"])]
    return declarations.parse(CACHE["EINLOOM_CLANG"], headers, folders)


def undocumented(found: list[declarations.Declaration]) -> list[str]:
    return [each.name for each in found if each.is_public and not each.is_documented]


class PublicApi(unittest.TestCase):
    declared: list[declarations.Declaration]

    @classmethod
    def setUpClass(cls) -> None:
        cls.declared = parse(HEADERS)

    def test_every_declaration_is_documented(self) -> None:
        self.assertIn("einloom::Trainer::fit", [each.name for each in self.declared])
        self.assertEqual(undocumented(self.declared), [])

    def test_a_missing_comment_is_noticed(self) -> None:
        header = new_folder() / "sample.h"
        header.write_text("""namespace einloom {
            /// Documented.
            void good(int);
            void good(double);
            void bare();
            template <class T> void bare_template(T);
            /// Documented, unlike its member.
            class Type { public: int bare_field; private: int hidden; };
            }""")
        self.assertEqual(
            undocumented(parse([header])),
            ["einloom::bare", "einloom::bare_template", "einloom::Type::bare_field"],
        )

    def test_the_library_exports_what_the_headers_declare(self) -> None:
        # Those of capture.h are in libeinloom-capture.a.
        ours = [each for each in self.declared if not each.name.startswith("einloom::capture::")]
        # A constructor has several symbols, which read the same once they are demangled.
        expected = set(run("c++filt", *(each.symbol for each in ours if each.symbol)).splitlines())
        for error in ("Error", "NotationError", "InternalError"):
            kinds = ("typeinfo", "typeinfo name", "vtable")
            expected |= {f"{kind} for einloom::{error}" for kind in kinds}
        exported = symbols(BUILD / "lib/libeinloom.so", "--defined-only", "-C")
        constants = {each.name for each in ours if each.is_public and not each.symbol}
        self.assertEqual(exported - constants, expected)

    def test_a_module_exports_only_its_entry(self) -> None:
        entries = {"cuda": "einloom_open_cuda", "mpi": "einloom_open_communicator"}
        parts = run(BUILD / "bin/einloom", "--version").split()
        for part in entries.keys() & parts:
            module = BUILD / f"lib/libeinloom-{part}.so"
            ours = {name for name in symbols(module, "--defined-only") if "einloom" in name}
            self.assertEqual(ours, {entries[part]})
