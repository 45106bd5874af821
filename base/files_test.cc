#include "baton/base/files.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <iterator>
#include <thread>

#include "baton/base/testing/testing.h"

namespace baton::base {
namespace {

using ::baton::testing::Fails;
using ::baton::testing::NewFolder;

int Entries(const std::filesystem::path& folder) {
  return static_cast<int>(std::distance(std::filesystem::directory_iterator(folder), {}));
}

TEST(FilesTest, ReadsWhatWasWritten) {
  const auto path = NewFolder() / "a";
  const std::string contents = std::string(200'000, '\0') + "end";
  ASSERT_OK(WriteFile(path, contents));
  ASSERT_OK_AND_ASSIGN(const std::string read, ReadFile(path));
  EXPECT_EQ(read, contents);
}

TEST(FilesTest, ErrorsNameTheFileAndTheCause) {
  const auto folder = NewFolder();
  EXPECT_THAT(ReadFile(folder / "absent"), Fails("absent: No such file"));
  EXPECT_THAT(ReadFile(folder), Fails("Is a directory"));
  EXPECT_THAT(WriteFile(folder / "absent" / "b", ""), Fails("absent/b: No such file"));
}

TEST(FilesTest, KeepsLinksAndPermissions) {
  namespace fs = std::filesystem;
  const auto folder = NewFolder();
  fs::create_directory(folder / "far");
  fs::create_symlink("far/link", folder / "link");
  fs::create_symlink("file", folder / "far/link");
  ASSERT_OK(WriteFile(folder / "link", "first"));
  fs::permissions(folder / "far/file", fs::perms(0600));
  ASSERT_OK(WriteFile(folder / "link", "second"));
  EXPECT_EQ(*ReadFile(folder / "far/file"), "second");
  EXPECT_EQ(fs::status(folder / "far/file").permissions(), fs::perms(0600));

  fs::create_symlink("loop", folder / "loop");
  EXPECT_THAT(WriteFile(folder / "loop", ""), Fails("symbolic links"));
}

TEST(FilesTest, WritesIntoAPipe) {
  const auto pipe = NewFolder() / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  std::thread reader([&] { EXPECT_EQ(*ReadFile(pipe), "text"); });
  EXPECT_TRUE(WriteFile(pipe, "text").ok());
  reader.join();
  EXPECT_TRUE(std::filesystem::is_fifo(pipe));
}

TEST(FilesTest, AFailedWriteLeavesTheEarlierFileAndNothingElse) {
  const auto folder = NewFolder();
  ASSERT_OK(WriteFile(folder / "a", "earlier"));

  rlimit limit;
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small = {.rlim_cur = 100, .rlim_max = limit.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const absl::Status status = WriteFile(folder / "a", std::string(1000, 'x'));
  setrlimit(RLIMIT_FSIZE, &limit);

  EXPECT_THAT(status, Fails("File too large"));
  EXPECT_EQ(*ReadFile(folder / "a"), "earlier");
  EXPECT_EQ(Entries(folder), 1);
}

}  // namespace
}  // namespace baton::base
