#include "baton/base/text.h"

#include "gtest/gtest.h"

namespace baton::base::internal {
namespace {

TEST(Text, DecodesEachLength) {
  EXPECT_EQ(FirstCharacter("ab").code, U'a');
  EXPECT_EQ(FirstCharacter("é\xff").code, U'é');
  EXPECT_EQ(FirstCharacter("\uFEFFa").code, U'\uFEFF');
  EXPECT_EQ(FirstCharacter("\U0010FFFF").code, U'\U0010FFFF');
  EXPECT_EQ(FirstCharacter("你好").size, 3);
}

TEST(Text, RefusesOverlongFormsSurrogatesAndCutCharacters) {
  EXPECT_TRUE(IsUtf8("naïve 你好 🙂"));
  for (const char* bad : {"\x80", "\xc0\xaf", "\xe0\x80\xaf", "\xf0\x80\x80\xaf", "\xed\xa0\x80",
                          "\xf4\x90\x80\x80", "a\xe4\xbd", "\xe4 a"}) {
    EXPECT_FALSE(IsUtf8(bad)) << Printable(bad);
  }
}

TEST(Text, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(Printable("é\x1b[2J\u009b\xff\n"), R"(é\x1b[2J\xc2\x9b\xff\x0a)");
  EXPECT_EQ(Printable("a\n\r", 200, "\n"), "a\n\\x0d");
  EXPECT_EQ(Printable("abcdef", 3), "abc...");
}

}  // namespace
}  // namespace baton::base::internal
