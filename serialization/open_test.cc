#include "baton/serialization/open.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <fstream>
#include <map>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "baton/base/files.h"
#include "baton/base/testing/testing.h"
#include "baton/serialization/testing/files.h"
#include "nlohmann/json.hpp"

namespace baton::serialization {
namespace {

using ::baton::testing::Fails;
using ::baton::testing::NewFolder;

std::filesystem::path File(const std::string& name) { return GeneratedFiles() / name; }
std::string Bytes(const std::string& name) { return base::ReadFile(File(name)).value(); }

LazyTensor TensorIn(const std::filesystem::path& path, const Value& key,
                    const OpenOptions& options = {}) {
  return Open(path, options).value().Find(key)->tensor();
}

std::filesystem::path Written(const std::string& bytes) {
  const std::filesystem::path path = NewFolder() / "written.pt";
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

int64_t BytesReadSoFar() {
  std::string label;
  int64_t bytes = 0;
  std::ifstream("/proc/self/io") >> label >> bytes;
  return bytes;
}

std::multiset<nlohmann::json> Listing(const Value& root) {
  std::multiset<nlohmann::json> lines;
  for (const auto& [name, path, tensor] : Flatten(root)) {
    EXPECT_NE(root.FindPath(path), nullptr) << name;
    const absl::StatusOr<uint32_t> crc = tensor.Crc32();
    EXPECT_OK(crc) << name;
    lines.insert(nlohmann::json{{"name", name},
                                {"dtype", DtypeName(tensor.dtype())},
                                {"shape", tensor.shape().vec()},
                                {"crc32", crc.value_or(0)}});
  }
  return lines;
}

TEST(Open, ReadsWhatPyTorchWrote) {
  const auto expected = nlohmann::json::parse(Bytes("expected.json"));
  ASSERT_GT(expected.size(), 60);
  for (const auto& [name, lines] : expected.items()) {
    SCOPED_TRACE(name);
    const std::multiset<nlohmann::json> wanted(lines.begin(), lines.end());
    const absl::StatusOr<Value> root = Open(File(name));
    EXPECT_OK(root);
    if (!root.ok()) continue;
    EXPECT_EQ(Listing(*root), wanted);
    EXPECT_OK(Verify(File(name)));
    for (const bool mmap : {false, true}) {
      const absl::StatusOr<Value> loaded = Materialize(*root, {.mmap = mmap});
      EXPECT_OK(loaded);
      EXPECT_EQ(Listing(loaded.value_or(Value())), wanted);
    }
    EXPECT_EQ(
        Listing(root->MapTensors([](const LazyTensor& t) { return t.Materialize().value(); })),
        wanted);
  }
}

TEST(Open, ReadsPlainValuesAtEveryProtocol) {
  for (const std::string protocol : {"1", "2", "3", "4", "5"}) {
    ASSERT_OK_AND_ASSIGN(const Value root, Open(File("values_" + protocol + ".zip")));
    EXPECT_EQ(root.Find("plain")->ToString(),
              "[None, True, -7, 1180591620717411303424, -9223372036854775808, 0.5, 'é', b'\\xff', "
              "(1,), {2}, (2,)]");
    EXPECT_EQ(root.Find("more")->ToString(), "[{'a': 2}, torch.float16, 1.5, -3]");
  }
}

TEST(Open, KeepsKeysAndFlags) {
  ASSERT_OK_AND_ASSIGN(const Value root, Open(File("objects_2.zip")));
  EXPECT_NE(root.FindPath({"state", 0, "a.b"}), nullptr);
  EXPECT_EQ(root.Find("namespace")->object().type, "argparse.Namespace");
  EXPECT_EQ(root.Find("parameter")->ToString(), "float32[4, 6] parameter");
  EXPECT_TRUE(root.Find("parameter")->tensor().Materialize()->requires_grad());
  EXPECT_EQ(TensorIn(File("old_2.legacy"), "weight").ToString(), "float32[2, 3] parameter");
  EXPECT_EQ(TensorIn(File("cuda.zip"), "base").saved_device(), "cuda:1");
  EXPECT_EQ(*Open(File("zstd.dcp"))->Find("step"), 7);
  ASSERT_OK_AND_ASSIGN(const Value meta, Open(File("meta.pt")));
  EXPECT_EQ(meta.ToString(), "float32[2, 3] meta");
  EXPECT_THAT(meta.tensor().Materialize(), Fails("has no data"));
}

TEST(Open, ReadsPastFourGibibytes) {
  const LazyTensor huge = TensorIn(File("huge.pt"), "huge");
  EXPECT_EQ(huge.nbytes(), (int64_t{1} << 32) + 64);
  ASSERT_OK_AND_ASSIGN(const at::Tensor end, huge.Narrow(0, -8, 8)->Materialize());
  EXPECT_TRUE(end.equal(at::zeros({8}, at::kByte)));
  EXPECT_OK(TensorIn(File("huge.pt"), "after").Materialize());
}

TEST(Materialize, KeepsViewsSharing) {
  ASSERT_OK_AND_ASSIGN(const Value root,
                       Materialize(*Open(File("views_2.zip")), {.dtype = at::kDouble}));
  const at::Tensor& base = *root.Find("base")->tensor().in_memory();
  const at::Tensor& part = *root.Find("offset")->tensor().in_memory();
  EXPECT_EQ(base.scalar_type(), at::kDouble);
  EXPECT_TRUE(part.is_alias_of(base));
  EXPECT_EQ(part.storage_offset(), 8);
  EXPECT_TRUE(root.Find("tied")->tensor().in_memory()->is_alias_of(base));
}

TEST(LazyTensor, EverySliceEqualsNarrow) {
  const std::pair<std::string, std::string> cases[] = {{"grid.dcp", "w"},
                                                       {"views_2.zip", "transposed"},
                                                       {"views_2.legacy", "offset"},
                                                       {"big_endian.zip", "channels_last"},
                                                       {"views_deflated.zip", "expanded"}};
  for (const auto& [file, key] : cases) {
    const LazyTensor lazy = TensorIn(File(file), key);
    ASSERT_OK_AND_ASSIGN(const at::Tensor whole, lazy.Materialize());
    for (int64_t dim = 0; dim < whole.dim(); ++dim) {
      for (int64_t start = 0; start <= whole.size(dim); ++start) {
        for (int64_t length = 0; start + length <= whole.size(dim); ++length) {
          const at::Tensor wanted = whole.narrow(dim, start, length);
          ASSERT_OK_AND_ASSIGN(const LazyTensor slice, lazy.Narrow(dim, start, length));
          EXPECT_TRUE(slice.Materialize()->equal(wanted)) << file;
          const at::Tensor into = at::zeros(wanted.sizes(), at::kDouble);
          ASSERT_OK(slice.ReadInto(into));
          EXPECT_TRUE(into.equal(wanted.to(at::kDouble))) << file;
        }
      }
    }
    int64_t done = 0;
    EXPECT_OK(lazy.ForEachBlock(
        [&](const at::Tensor& block) {
          EXPECT_LE(block.nbytes(), 20);
          EXPECT_TRUE(block.equal(whole.flatten().narrow(0, done, block.numel()))) << file;
          done += block.numel();
          return absl::OkStatus();
        },
        20));
    EXPECT_EQ(done, whole.numel());
    EXPECT_THAT(lazy.Narrow(0, 1, 99), Fails("has no 99 elements"));
  }
}

TEST(Open, ReadsNoTensorBytes) {
  const int64_t before = BytesReadSoFar();
  if (before == 0) GTEST_SKIP() << "the kernel does not count reads";
  const LazyTensor lazy = TensorIn(File("large.pt"), "w");
  const int64_t opened = BytesReadSoFar();
  EXPECT_LT(opened - before, lazy.nbytes() / 20);
  ASSERT_OK(lazy.Materialize());
  EXPECT_GE(BytesReadSoFar() - opened, lazy.nbytes());
}

TEST(MaterializeTensors, FollowsFlattenAndKeepsViewsSharing) {
  ASSERT_OK_AND_ASSIGN(const Value root, Open(File("views_2.zip")));
  ASSERT_OK_AND_ASSIGN(const auto tensors, MaterializeTensors(root));
  const std::vector<FlatTensor> flat = Flatten(root);
  ASSERT_EQ(tensors.size(), flat.size());
  std::map<std::string, at::Tensor> by_name;
  for (size_t i = 0; i < flat.size(); ++i) {
    EXPECT_TRUE(tensors[i].equal(*flat[i].tensor.Materialize())) << flat[i].name;
    by_name[flat[i].name] = tensors[i];
  }
  EXPECT_TRUE(by_name["offset"].is_alias_of(by_name["base"]));
}

// The meta device is the only other one that every machine has.
TEST(Materialize, PutsTensorsOnTheDeviceAskedFor) {
  ASSERT_OK_AND_ASSIGN(const Value root, Open(File("views_2.zip")));
  const LazyTensor& lazy = root.Find("offset")->tensor();
  ASSERT_OK_AND_ASSIGN(const at::Tensor one, lazy.Materialize({.device = at::kMeta}));
  EXPECT_TRUE(one.is_meta());
  EXPECT_EQ(one.sizes(), lazy.shape());
  ASSERT_OK_AND_ASSIGN(const auto all, MaterializeTensors(root, {.device = at::kMeta}));
  for (const at::Tensor& tensor : all) EXPECT_TRUE(tensor.is_meta());
}

TEST(LazyTensor, SliceReadsOnlyItsBytes) {
  const LazyTensor lazy = TensorIn(File("large.pt"), "w");
  const int64_t before = BytesReadSoFar();
  if (before == 0) GTEST_SKIP() << "the kernel does not count reads";
  ASSERT_OK(lazy.Narrow(0, 500, 2)->Materialize());
  ASSERT_OK(lazy.Narrow(1, 500, 2)->Materialize());
  EXPECT_LT(BytesReadSoFar() - before, 20'000);
}

TEST(LazyTensor, ReadsFromManyThreads) {
  const LazyTensor lazy = TensorIn(File("large.pt"), "w");
  const at::Tensor wanted = at::arange(1 << 20, at::kFloat).view({1024, 1024});
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&, i] {
      EXPECT_TRUE(
          lazy.Narrow(0, i * 256, 256)->Materialize()->equal(wanted.narrow(0, i * 256, 256)));
      EXPECT_TRUE(lazy.Materialize()->equal(wanted));
    });
  }
}

TEST(BadInput, FlippedByteFailsEveryWholeRead) {
  std::string bytes = Bytes("large.pt");
  bytes[bytes.size() / 2] ^= 1;
  const std::filesystem::path path = Written(bytes);
  EXPECT_THAT(TensorIn(path, "w").Materialize(), Fails("CRC"));
  EXPECT_THAT(TensorIn(path, "w").ReadInto(at::zeros({1024, 1024}, at::kHalf)), Fails("CRC"));
  EXPECT_THAT(TensorIn(path, "w").ForEachBlock([](auto&) { return absl::OkStatus(); }, 65536),
              Fails("CRC"));
  EXPECT_OK(TensorIn(path, "w", {.check_crc = false}).Materialize());
  EXPECT_THAT(Verify(path, {.check_crc = false}), Fails("written.pt: record"));
}

TEST(BadInput, SaysWhatTheFileIs) {
  EXPECT_THAT(Open(Written("version https://git-lfs.github.com/spec/v1\n")), Fails("Git LFS"));
  EXPECT_THAT(Open(Written("\n<!DOCTYPE html><html>404</html>")), Fails("HTML"));
  for (const char* name : {"views_2.zip", "views_1.legacy", "views_4.legacy", "flat.safetensors"}) {
    const std::string bytes = Bytes(name);
    for (size_t size = 0; size < bytes.size(); size += 1 + size / 4) {
      EXPECT_THAT(Open(Written(bytes.substr(0, size))), Fails("cut off")) << name << " " << size;
    }
  }
}

TEST(BadInput, RefusesInconsistentCheckpoints) {
  EXPECT_THAT(Open(File("outside.bad")), Fails("outside its storage"));
  EXPECT_THAT(Open(File("hole.bad")), Fails("chunks are missing"));
  EXPECT_THAT(Open(File("overlap.bad")), Fails("overlaps"));
  EXPECT_THAT(Open(File("no_shard.bad")), Fails("'1.distcp' is missing"));
  EXPECT_THAT(Open(File("escape.bad")), Fails("leaves the folder"));
}

TEST(BadInput, KeepsToLimits) {
  EXPECT_THAT(Open(File("shared.bad")), Fails("max_objects"));
  EXPECT_THAT(Open(File("objects_2.zip"), {.max_depth = 3}), Fails("max_depth"));
  EXPECT_THAT(Open(File("views_2.zip"), {.max_metadata_bytes = 99}), Fails("max_metadata_bytes"));
  EXPECT_THAT(Open(File("views_deflated.zip"), {.max_decompressed_bytes = 99}),
              Fails("max_decompressed_bytes"));
  EXPECT_EQ(Open(File("cycle.pt"))->ToString(), "[float32[1], <cycle>()]");
}

TEST(BadInput, TheLimitOnDcpMetadataGrowsWithItsSize) {
  EXPECT_OK(Open(File("cells"), {.max_objects = 1000}));  // 256 chunks, of 100 objects each.
  EXPECT_OK(Open(File("cells"), {.max_objects = INT64_MAX}));
  EXPECT_THAT(Open(File("shared_metadata.bad")), Fails("max_objects"));
}

TEST(BadInput, SharedArgumentsAreNotConvertedOverAndOver) {
  // Each level is t = ([f(*t), f(*t)],), so only the tuples are referred to twice.
  std::string pickle = "\x80\2cm\nf\nq\1)q\2";
  for (int i = 0; i < 60; ++i) pickle += "0](h\1h\2Rh\1h\2Re\x85q\2";
  const std::string magic = "\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N.";
  EXPECT_THAT(Open(Written(magic + pickle + ".]."), {.max_objects = int64_t{1} << 50}),
              Fails("max_objects"));
}

TEST(Value, AnInstanceOutlivesChanges) {
  Value dict = Value::DictSubclass({.type = "collections.OrderedDict",
                                    .state = Value::Dict({{"_metadata", 1}}),
                                    .entries = {{"a", at::zeros({1})}, {"b", 2}}});
  const Value copy = dict;
  dict.Set("c", 3);
  dict.RemoveIf([](const Value& key, const Value&) { return key == "b"; });
  ASSERT_OK_AND_ASSIGN(const Value loaded, Materialize(dict));
  EXPECT_EQ(loaded.ToString(), "{'a': float32[1], 'c': 3}");
  EXPECT_EQ(loaded.instance(), copy.instance());
  EXPECT_EQ(*loaded.instance().Find("_metadata"), 1);
}

TEST(Value, CopiesAreIndependent) {
  Value dict = Value::Dict();
  for (int i = 0; i < 100; ++i) dict.Set(i, i * i);
  const Value copy = dict;
  EXPECT_EQ(dict.Remove(3), Value(9));
  dict.Set(4, "four");
  EXPECT_EQ(dict.Find(3), nullptr);
  EXPECT_EQ(*dict.Find(99), 9801);
  EXPECT_EQ(*copy.Find(4), 16);
  EXPECT_EQ(copy.size(), 100);
}

}  // namespace
}  // namespace baton::serialization
