"""A change that breaks callers loses a line, and one that does not keeps them all."""

import tempfile
import unittest
from pathlib import Path

from tools.checks.sources import environment
from tools.release.declarations import declared

CLANG = f"{environment('compiler')}/bin/clang"
HEADER = """
namespace baton::box {
namespace internal { void Hidden(); }
using Size = long;
enum class Kind { kFlat, kTall };
struct Options { int width; int height; };
struct Base {};
class Box : public Base {
 public:
  static Box Create(int sides, bool open = true);
  virtual int Volume() const = 0;
  virtual void Shake();
  template <typename T> void Put(T item);
 private:
  int weight_;
};
}
"""


def lines(text):
    with tempfile.TemporaryDirectory() as folder:
        header = Path(folder, "box.h")
        header.write_text(text)
        return declared([header], [CLANG])


class DeclarationsTest(unittest.TestCase):
    def test_breaks_lose_a_line(self):
        for old, new in [
            ("= long", "= char"),
            (", kTall", ""),
            ("int width;", "int depth; int width;"),
            ("int height", "float height"),
            (": public Base", ""),
            ("static ", ""),
            (" = true", ""),
            ("int sides, ", ""),
            ("() const", "()"),
            ("virtual void Shake", "void Shake"),
            ("Shake();", "Shake() = 0;"),
            ("Put(", "Insert("),
            (" public:", " private:"),
        ]:
            with self.subTest(old=old, new=new):
                self.assertTrue(lines(HEADER) - lines(HEADER.replace(old, new)))

    def test_compatible_changes_keep_every_line(self):
        for old, new in [
            ("Hidden", "Renamed"),
            ("kTall", "kTall, kRound"),
            ("int height;", "int height; int depth;"),
            (" = true", " = true, int color = 0"),
            ("int sides", "int faces"),
            ("int weight_", "double mass_"),
        ]:
            with self.subTest(old=old, new=new):
                self.assertLessEqual(lines(HEADER), lines(HEADER.replace(old, new)))


if __name__ == "__main__":
    unittest.main()
