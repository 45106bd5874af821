#include "baton/serialization/read/slices.h"

#include <algorithm>
#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "baton/base/errors.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/read/dcp_metadata.h"
#include "baton/serialization/read/json.h"
#include "baton/serialization/read/rebuild.h"
#include "baton/serialization/read/safetensors.h"

namespace baton::serialization::internal {
namespace {

// Leaves room to add a size.
constexpr int64_t kMaxOffset = INT64_MAX / 2;

bool IsSliceFile(std::string_view name) {
  return name.starts_with("shard-") && absl::StrContains(name, "-model-") &&
         name.ends_with(".safetensors");
}

// A rank's files end in "-model-I-of-N.safetensors", and some rank must have written each I.
absl::Status CheckNoneIsMissing(const Folder& folder) {
  std::set<int64_t> present;
  int64_t count = 0;
  for (const std::string& name : folder.files) {
    const std::vector<std::string_view> words = absl::StrSplit(name, absl::ByAnyChar("-."));
    int64_t index = 0;
    int64_t of = 0;
    if (IsSliceFile(name) && words.size() == 7 && absl::SimpleAtoi(words[3], &index) &&
        absl::SimpleAtoi(words[5], &of)) {
      present.insert(index);
      count = std::max(count, of);
    }
  }
  for (int64_t index = 1; index <= count; ++index) {
    if (present.contains(index)) continue;
    return absl::NotFoundError(
        absl::StrCat(folder.name, ": every rank's file ", index, " of ", count, " is missing"));
  }
  return absl::OkStatus();
}

struct SliceFile {
  Value tensors;
  Value sharding;  // From each key to {"saved_offsets": [...]}, or none.
};

absl::StatusOr<SliceFile> OpenSliceFile(const SourcePtr& file, Context& context) {
  SliceFile opened;
  Value metadata;
  ABSL_ASSIGN_OR_RETURN(opened.tensors, OpenSafetensors(file, context, &metadata));
  const Value* sharding = metadata.Find("DCP_SHARDING_INFO");
  if (sharding == nullptr || !sharding->is_string()) return opened;
  const SourcePtr text = MemorySource(file->name(), sharding->as_string(), nullptr);
  ABSL_ASSIGN_OR_RETURN(opened.sharding, ReadJson(*text, 0, text->size(), context));
  return opened;
}

// Returns where the slice of `key` begins. Empty if the metadata has no offsets for it, or one that
// is out of range.
at::DimVector OffsetsOf(const SliceFile& file, const Value& key) {
  const Value* saved = file.sharding.FindPath({key, "saved_offsets"});
  if (saved == nullptr) return {};
  at::DimVector offsets;
  for (const Value& offset : saved->items()) {
    if (!offset.is_int() || offset.as_int() < 0 || offset.as_int() > kMaxOffset) return {};
    offsets.push_back(offset.as_int());
  }
  return offsets;
}

class Assembler {
 public:
  absl::Status Add(const std::string& key, const TensorSpec& slice, const at::DimVector& offsets) {
    if (offsets.size() != slice.shape.size()) {
      return absl::DataLossError("its saved_offsets are missing or malformed");
    }
    const auto [position, first] = positions_.try_emplace(key, items_.size());
    if (first) items_.push_back({.key = key, .spec = {.dtype = slice.dtype, .shape = slice.shape}});
    DcpItem& item = items_[position->second];
    if (item.spec.dtype != slice.dtype || item.spec.shape.size() != slice.shape.size()) {
      return absl::DataLossError("the ranks disagree about its dtype or dimensions");
    }
    for (size_t i = 0; i < offsets.size(); ++i) {
      item.spec.shape[i] = std::max(item.spec.shape[i], offsets[i] + slice.shape[i]);
    }
    if (slice.numel() > 0) {
      item.pieces.push_back(
          {.offsets = offsets, .sizes = slice.shape, .start = std::ssize(slices_)});
      slices_.push_back(std::make_shared<const TensorSpec>(slice));
    }
    return CheckShape(item.spec.shape);
  }

  absl::StatusOr<Value> Finish(int64_t comparisons_left) {
    std::vector<Value::Entry> tensors;
    for (DcpItem& item : items_) {
      ABSL_RETURN_IF_ERROR(base::Within(Quoted(item.key), CheckTiling(item, comparisons_left)));
      auto chunks = std::make_shared<std::vector<std::unique_ptr<Chunk>>>();
      for (const DcpPiece& piece : item.pieces) {
        Chunk& chunk = *chunks->emplace_back(std::make_unique<Chunk>());
        chunk.offsets = piece.offsets;
        chunk.sizes = piece.sizes;
        chunk.open = [slice = slices_[piece.start]](std::vector<SourcePtr>*) { return slice; };
      }
      TensorSpec& spec = item.spec;
      spec.strides = RowMajorStrides(spec.shape);
      spec.data = Chunked{std::move(chunks), std::vector<int64_t>(spec.shape.size())};
      tensors.emplace_back(item.key, MakeLazy(std::move(spec)));
    }
    return Value::Dict(std::move(tensors));
  }

 private:
  absl::flat_hash_map<std::string, size_t> positions_;
  std::vector<DcpItem> items_;  // A piece's `start` is its index in `slices_`.
  std::vector<SpecPtr> slices_;
};

}  // namespace

bool HasSlices(const Folder& folder) { return std::ranges::any_of(folder.files, IsSliceFile); }

absl::StatusOr<Value> OpenSlices(const Folder& folder, Context& context) {
  ABSL_RETURN_IF_ERROR(CheckNoneIsMissing(folder));
  Assembler assembler;
  for (const std::string& name : folder.files) {
    if (!IsSliceFile(name)) continue;
    ABSL_ASSIGN_OR_RETURN(const SourcePtr file, folder.open(name, /*keep_open=*/false));
    ABSL_ASSIGN_OR_RETURN(const SliceFile opened, OpenSliceFile(file, context));
    for (const auto& [key, slice] : opened.tensors.entries()) {
      const absl::Status added =
          assembler.Add(key.as_string(), slice.tensor().spec(), OffsetsOf(opened, key));
      if (!added.ok()) {
        return base::Within(absl::StrCat(file->name(), ": ", Quoted(key.as_string())), added);
      }
    }
  }
  absl::StatusOr<Value> whole = assembler.Finish(context.options.max_objects);
  return whole.ok() ? whole : base::Within(folder.name, whole.status());
}

absl::StatusOr<Value> OpenUnsliced(const SourcePtr& file, Context& context) {
  ABSL_ASSIGN_OR_RETURN(const SliceFile opened, OpenSliceFile(file, context));
  if (opened.sharding.is_none()) return opened.tensors;
  const auto starts_inside = [&](const Value::Entry& entry) {
    return std::ranges::any_of(OffsetsOf(opened, entry.first), [](int64_t at) { return at > 0; });
  };
  // The first rank's slices all start at 0, as whole tensors do, so only its file's name tells.
  if (!IsSliceFile(std::filesystem::path(file->name()).filename().native()) &&
      std::ranges::none_of(opened.tensors.entries(), starts_inside)) {
    return opened.tensors;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      file->name(), ": it holds one rank's slices of the tensors; open the folder of all shards"));
}

}  // namespace baton::serialization::internal
