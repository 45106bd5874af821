#include "baton/dist/cache.h"

#include <unistd.h>

#include <csignal>
#include <fstream>

#include "baton/base/files.h"
#include "baton/base/testing/testing.h"
#include "baton/dist/launcher.h"

namespace baton::dist {
namespace {

namespace fs = std::filesystem;
using ::baton::testing::Fails;

std::string Get(const std::string& key, const fs::path& folder, const std::string& contents) {
  const auto path =
      Cached(key, [&](const fs::path& to) { return base::WriteFile(to, contents); }, folder);
  return path.ok() ? *base::ReadFile(*path) : path.status().ToString();
}

TEST(CacheTest, OneBuildsAndAnotherTakesOverIfItDies) {
  const fs::path folder = testing::NewFolder();
  const auto build = [&](const fs::path& to) {
    const bool first = !fs::exists(folder / "builders");
    std::ofstream(folder / "builders", std::ios::app) << "x";
    std::ofstream(to, std::ios::app) << "half";
    usleep(200'000);
    if (first) _exit(0);
    std::ofstream(to, std::ios::app) << " and half";
    return absl::OkStatus();
  };
  const auto code = internal::Fork(
      [&] { return *base::ReadFile(*Cached("key", build, folder)) == "half and half" ? 0 : 1; },
      {.processes = 5});
  EXPECT_EQ(code.value_or(-1), 0);
  EXPECT_EQ(*base::ReadFile(folder / "builders"), "xx");
}

// Each failure removes the lock's file while other processes wait on it, or are about to.
TEST(CacheTest, BuildersNeverOverlapAndLeaveNoLockFile) {
  const fs::path folder = testing::NewFolder();
  const auto build = [&](const fs::path& /*to*/) {
    if (!fs::create_directory(folder / "busy")) _exit(1);
    usleep(2000);
    fs::remove(folder / "busy");
    return absl::UnknownError("no");
  };
  const auto code = internal::Fork(
      [&] {
        for (int i = 0; i < 20; ++i) {
          if (Cached("key", build, folder).status().message() != "no") return 1;
        }
        return 0;
      },
      {.processes = 4});
  EXPECT_EQ(code.value_or(-1), 0);
  EXPECT_TRUE(fs::is_empty(folder));
  EXPECT_EQ(Get("key", folder, "1"), "1");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST(CacheTest, KeysAreAnyTextAndFailuresAreNotKept) {
  const fs::path folder = testing::NewFolder();
  EXPECT_THAT(Cached(
                  "../a", [](const fs::path&) { return absl::UnknownError("no"); }, folder),
              Fails("no"));
  EXPECT_EQ(Get("../a", folder, "1"), "1");
  EXPECT_EQ(Get("../a", folder, "2"), "1");
  EXPECT_EQ(Get("b", folder, "3"), "3");
}

TEST(CacheTest, AnArtifactThatWasCutShortIsBuiltAgain) {
  const fs::path folder = testing::NewFolder();
  EXPECT_EQ(Get("key", folder, "first"), "first");
  const fs::path entry = *fs::directory_iterator(folder);
  fs::resize_file(entry / "artifact", 2);
  EXPECT_EQ(Get("key", folder, "second"), "second");
  fs::remove(entry / "size");
  EXPECT_EQ(Get("key", folder, "third"), "second");
}

TEST(CacheTest, AnUnwritableFolderIsAnError) {
  const fs::path file = testing::NewFolder() / "file";
  ASSERT_OK(base::WriteFile(file, ""));
  EXPECT_THAT(Get("key", file / "cache", ""), ::testing::HasSubstr("cannot create the folder"));
}

TEST(CacheTest, WithoutAFolderOnlyAJobIsWarned) {
  setenv("TMPDIR", testing::NewFolder().c_str(), 1);
  for (const int processes : {1, 2}) {
    ::testing::internal::CaptureStderr();
    const auto code =
        internal::Fork([] { return Get("key", "", "x") == "x" ? 0 : 1; }, {.processes = processes});
    EXPECT_EQ(::testing::internal::GetCapturedStderr().empty(), processes == 1);
    EXPECT_EQ(code.value_or(-1), 0);
  }
}

}  // namespace
}  // namespace baton::dist
