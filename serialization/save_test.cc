// What the files mean to Python is tested in round_trip/.
#include "baton/serialization/save.h"

#include <ATen/ATen.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "baton/base/files.h"
#include "baton/base/testing/testing.h"
#include "baton/serialization/open.h"
#include "baton/serialization/sharded.h"

namespace baton::serialization {
namespace {

using ::baton::testing::Fails;
using ::baton::testing::NewFolder;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;

int64_t CountFiles(const std::filesystem::path& folder) {
  int64_t count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    count += entry.is_regular_file() ? 1 : 0;
  }
  return count;
}

at::Tensor Read(const std::filesystem::path& path, const std::vector<Value>& keys) {
  return Open(path).value().FindPath(keys)->tensor().Materialize().value();
}

// Makes writes past `bytes` fail, as they would on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    std::signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &earlier_);
    const rlimit limit = {bytes, earlier_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &earlier_); }

 private:
  rlimit earlier_ = {};
};

class EveryFormatTest : public ::testing::TestWithParam<Format> {
 protected:
  absl::Status SaveX(const Value& x) { return Save(Value::Dict({{"x", x}}), path_, options_); }

  SaveOptions options_ = {.format = GetParam()};
  std::filesystem::path folder_ = NewFolder();
  std::filesystem::path path_ = folder_ / "new folder" / "checkpoint";
};

TEST_P(EveryFormatTest, AFullDiskLeavesTheEarlierCheckpoint) {
  ASSERT_OK(SaveX(at::ones(4)));
  const int64_t files = CountFiles(folder_);
  absl::Status status;
  {
    const FileSizeLimit limit(1 << 20);
    status = SaveX(at::zeros(1 << 20));
  }
  EXPECT_THAT(status, AllOf(Fails("checkpoint"), Fails("too large")));
  EXPECT_TRUE(Read(path_, {"x"}).equal(at::ones(4)));
  EXPECT_EQ(CountFiles(folder_), files);
}

TEST_P(EveryFormatTest, ReplacesTheCheckpointThatItReadsFrom) {
  const at::Tensor x = at::randn({300, 7}).t();
  ASSERT_OK(SaveX(x));
  const int64_t files = CountFiles(folder_);
  ASSERT_OK_AND_ASSIGN(Value state, Open(path_));
  state.Set("y", at::ones(2));
  ASSERT_OK(Save(state, path_, options_));
  EXPECT_TRUE(Read(path_, {"x"}).equal(x));
  EXPECT_TRUE(Read(path_, {"y"}).equal(at::ones(2)));
  EXPECT_OK(Verify(path_));
  EXPECT_EQ(CountFiles(folder_), files);
}

TEST_P(EveryFormatTest, ProgressCanStopIt) {
  options_.on_progress = [](int64_t bytes) {
    return absl::CancelledError(absl::StrCat("at ", bytes));
  };
  EXPECT_THAT(SaveX(at::ones(4)), Fails("at 16"));
  EXPECT_EQ(CountFiles(folder_), 0);
}

TEST_P(EveryFormatTest, NeverWritesACallThatAFileNamed) {
  const Value object = Value::Object(
      {.type = "my.Class", .arguments = {"text"}, .state = Value::Dict({{"w", at::ones(2)}})});
  EXPECT_THAT(SaveX(object), AllOf(Fails("cannot hold"), Fails("'x")));
  EXPECT_EQ(CountFiles(folder_), 0);
  std::vector<std::string> changes;
  options_.lossy = true;
  options_.on_change = [&](const std::string& change) { changes.push_back(change); };
  ASSERT_OK(SaveX(object));
  EXPECT_THAT(changes, Contains(HasSubstr("'x")));
  ASSERT_OK_AND_ASSIGN(const Value file, Open(path_));
  EXPECT_THAT(file.ToString(), ::testing::Not(HasSubstr("my.Class")));
  EXPECT_EQ(Flatten(file).at(0).name, "x.w");
}

INSTANTIATE_TEST_SUITE_P(Formats, EveryFormatTest,
                         ::testing::Values(Format::kTorch, Format::kSafetensors, Format::kDcp));

TEST(SaveTest, SharedStorageIsWrittenOnceAndALoneSliceAlone) {
  const auto path = NewFolder() / "x.pt";
  const at::Tensor big = at::randn({1000, 100});
  ASSERT_OK(Save(Value::List({big, big.t(), big[5]}), path));
  EXPECT_LT(file_size(path), big.nbytes() + 2000);
  ASSERT_OK(Save(Value::List({big.select(1, 3)}), path));
  EXPECT_LT(file_size(path), 6000);
  EXPECT_TRUE(Read(path, {0}).equal(big.select(1, 3)));
}

TEST(SaveTest, RefusesWhatPythonCouldNotRead) {
  const auto folder = NewFolder();
  const Value one = at::ones(1);
  EXPECT_THAT(Save("\xff", folder / "x.pt"), Fails("not UTF-8"));
  EXPECT_THAT(Save(Value::Dict({{Value::List({1}), 2}}), folder / "x.pt"), Fails("as its key"));
  EXPECT_THAT(Save(one, folder), Fails("not the name of an ordinary file"));
  EXPECT_THAT(Save(one, folder / "x.pt", {.metadata = {{"a", "b"}}}), Fails("only safetensors"));
  EXPECT_THAT(Save(Value::Dict({{"__metadata__", one}}), folder / "x.safetensors"), Fails("taken"));
  const Value colliding = Value::Dict({{"a.b", one}, {"a", Value::Dict({{"b", one}})}});
  EXPECT_THAT(Save(colliding, folder / "x.safetensors"), Fails("'a.b' has a name that is taken"));
  EXPECT_THAT(Save(colliding, folder / "dcp", {.format = Format::kDcp}), Fails("a.b"));
  EXPECT_EQ(CountFiles(folder), 0);
}

class ShardsTest : public ::testing::Test {
 protected:
  Shard Box(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
    return {.path = {"model", "h.0.weight"},
            .data = whole_.narrow(0, row, rows).narrow(1, column, columns),
            .global_shape = {4, 6},
            .offsets = {row, column}};
  }

  // One rank for each shard.
  absl::Status Write(const std::vector<Shard>& shards, const Value& others = {}) {
    std::vector<std::string> receipts;
    for (const Shard& shard : shards) {
      auto receipt = WriteShards(folder_, static_cast<int>(receipts.size()), {shard}, others);
      if (!receipt.ok()) return receipt.status();
      receipts.push_back(*receipt);
    }
    return CommitShards(folder_, receipts);
  }

  at::Tensor whole_ = at::randn({4, 6});
  std::filesystem::path folder_ = NewFolder() / "step";
};

TEST_F(ShardsTest, UnevenEmptyAndReplicatedChunksMakeOneTree) {
  const Value groups = Value::List({Value::Dict({{"lr", 0.5}, {"params", Value::List({0, 1})}})});
  ASSERT_OK(
      Write({Box(0, 4, 0, 1), Box(0, 3, 1, 5), Box(3, 1, 1, 5), Box(4, 0, 0, 6), Box(0, 4, 0, 1)},
            Value::Dict({{"model", Value::Dict()}, {"none", Value::Dict()}, {"groups", groups}})));
  EXPECT_TRUE(Read(folder_, {"model", "h.0.weight"}).equal(whole_));
  ASSERT_OK_AND_ASSIGN(const Value tree, Open(folder_));
  EXPECT_EQ(*tree.Find("groups"), groups);
  EXPECT_EQ(*tree.Find("none"), Value::Dict());
}

TEST_F(ShardsTest, AFlippedBitInANameIsDamage) {
  ASSERT_OK(Write({Box(0, 4, 0, 6)}));
  ASSERT_OK_AND_ASSIGN(std::string metadata, base::ReadFile(folder_ / ".metadata"));
  metadata[metadata.rfind("h.0.weight") + 2] ^= 1;
  ASSERT_OK(base::WriteFile(folder_ / ".metadata", metadata));
  EXPECT_TRUE(absl::IsDataLoss(Verify(folder_)));
  EXPECT_THAT(Open(folder_), Fails("its CRC does not match"));
  EXPECT_OK(Open(folder_, {.check_crc = false}));
}

TEST_F(ShardsTest, ChunksMustTile) {
  EXPECT_THAT(Write({Box(0, 3, 0, 6)}), Fails("model.h.0.weight: the chunks cover 18 of its 24"));
  EXPECT_THAT(Write({Box(0, 2, 0, 6), Box(1, 2, 0, 6)}),
              Fails("ranks 0 and 1 wrote chunks that overlap"));
  Shard other = Box(0, 4, 0, 6);
  other.data = other.data + 1;
  EXPECT_THAT(Write({Box(0, 4, 0, 6), other}), Fails("different values"));
  other.data = other.data.to(at::kHalf);
  EXPECT_THAT(Write({Box(0, 4, 0, 6), other}), Fails("float32[4, 6] and as float16[4, 6]"));
  other.offsets = {1, 0};
  EXPECT_THAT(Write({other}), Fails("does not fit"));
  EXPECT_THAT(Write({Box(0, 4, 0, 6)}, Value::Dict({{"model", 1}})), Fails("model is a leaf"));
  EXPECT_THAT(Write({{.path = {"x"}}}), Fails("dense tensor"));
  EXPECT_FALSE(exists(folder_ / ".metadata"));
}

TEST_F(ShardsTest, TheEarlierCheckpointStandsUntilTheCommit) {
  ASSERT_OK(Write({Box(0, 2, 0, 6), Box(2, 2, 0, 6)}));
  const at::Tensor earlier = whole_;
  whole_ = whole_ + 1;
  ASSERT_OK_AND_ASSIGN(const std::string receipt, WriteShards(folder_, 0, {Box(0, 4, 0, 6)}));
  EXPECT_TRUE(Read(folder_, {"model", "h.0.weight"}).equal(earlier));
  EXPECT_THAT(CommitShards(folder_, {receipt, receipt}), Fails("two receipts"));
  EXPECT_THAT(CommitShards(folder_, {"junk"}), Fails("receipt 0"));
  EXPECT_THAT(CommitShards(NewFolder(), {receipt}), Fails("is not there"));
  ASSERT_OK(CommitShards(folder_, {receipt}));
  EXPECT_TRUE(Read(folder_, {"model", "h.0.weight"}).equal(whole_));
  EXPECT_EQ(CountFiles(folder_), 2);
}

}  // namespace
}  // namespace baton::serialization
