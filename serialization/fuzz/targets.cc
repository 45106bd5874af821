#include "baton/serialization/fuzz/targets.h"

#include <algorithm>
#include <string>
#include <tuple>

#include "baton/serialization/internal/source.h"
#include "baton/serialization/read/context.h"
#include "baton/serialization/read/dcp.h"
#include "baton/serialization/read/file.h"
#include "baton/serialization/read/folder.h"
#include "baton/serialization/read/safetensors.h"
#include "baton/serialization/read/torch_file.h"
#include "baton/serialization/read/tree.h"
#include "baton/serialization/value.h"

namespace baton::serialization::fuzz {
namespace {

internal::SourcePtr AsFile(std::string_view bytes) {
  return internal::MemorySource("input", bytes, nullptr);
}

// Low limits keep each run short. Without CRCs, mutations reach what lies inside a zip.
internal::Context SmallContext(bool check_crc) {
  return {{.check_crc = check_crc,
           .max_depth = 100,
           .max_objects = 100'000,
           .max_metadata_bytes = 1 << 22,
           .max_decompressed_bytes = 1 << 22}};
}

bool Exercise(const absl::StatusOr<Value>& root) {
  if (!root.ok()) return false;
  std::ignore = root->ToString();
  for (const auto& [name, path, tensor] : Flatten(*root)) {
    std::ignore = root->FindPath(path);
    if (tensor.numel() > 4096) continue;
    std::ignore = tensor.Materialize();
    std::ignore = tensor.Crc32();
    if (const auto slice = tensor.Narrow(-1, 1, 1); slice.ok()) std::ignore = slice->Materialize();
  }
  return true;
}

}  // namespace

bool Pickle(std::string_view input) {
  static constexpr char kZeros[4096] = {};
  internal::Context context = SmallContext(false);
  const auto zeros = [](const internal::StorageId& id) -> absl::StatusOr<internal::Stored> {
    if (id.bytes > std::ssize(kZeros)) return internal::NoStorages(id);
    return internal::Stored{AsFile(std::string_view(kZeros, id.bytes))};
  };
  const bool opened = Exercise(Unpickle(input, *AsFile(input), context, zeros));
  return Exercise(OpenFile(AsFile(input), context)) || opened;
}

bool Zip(std::string_view input) {
  internal::Context context = SmallContext(input.size() % 4 == 0);
  return Exercise(OpenTorchZip(AsFile(input), context));
}

bool Safetensors(std::string_view input) {
  internal::Context context = SmallContext(false);
  return Exercise(OpenSafetensors(AsFile(input), context));
}

bool Dcp(std::string_view input) {
  constexpr std::string_view kSeparator = "<shard>";
  const size_t split = input.find(kSeparator);
  const std::string_view shard =
      split == std::string_view::npos ? "" : input.substr(split + kSeparator.size());
  const internal::Folder folder = {
      .name = "input",
      .files = {".metadata"},
      .open = [&](const std::string& file, bool) -> absl::StatusOr<internal::SourcePtr> {
        return AsFile(file == ".metadata" ? input.substr(0, split) : shard);
      }};
  internal::Context context = SmallContext(false);
  return Exercise(OpenDcp(folder, context));
}

}  // namespace baton::serialization::fuzz
