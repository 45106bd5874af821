#include "baton/serialization/write/dcp_metadata.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"
#include "baton/serialization/internal/metadata_checksum.h"
#include "baton/serialization/write/pickler.h"

namespace baton::serialization::internal {
namespace {

constexpr std::string_view kMetadataModule = "torch.distributed.checkpoint.metadata";

struct Chunk {
  const DcpReceipt* writer;
  const WrittenItem* item;
};

struct Entry {
  std::string key;
  std::vector<Chunk> chunks;

  const WrittenItem& first() const { return *chunks.front().item; }
  bool is_tensor() const { return !first().dtype.empty(); }
};

std::string Brackets(absl::Span<const int64_t> numbers) {
  return absl::StrCat("[", absl::StrJoin(numbers, ", "), "]");
}

absl::Status Conflict(const Chunk& a, const Chunk& b, std::string_view what) {
  return absl::InvalidArgumentError(
      absl::StrCat("ranks ", a.writer->rank, " and ", b.writer->rank, " wrote ", what));
}

// Returns the product of `sizes`, or -1 if it does not fit in 64 bits.
int64_t Volume(absl::Span<const int64_t> sizes) {
  if (std::ranges::count(sizes, 0) > 0) return 0;
  int64_t volume = 1;
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(volume, size, &volume)) return -1;
  }
  return volume;
}

bool Overlap(const WrittenItem& a, const WrittenItem& b) {
  for (size_t d = 0; d < a.sizes.size(); ++d) {
    if (a.offsets[d] + a.sizes[d] <= b.offsets[d] || b.offsets[d] + b.sizes[d] <= a.offsets[d]) {
      return false;
    }
  }
  return true;
}

absl::Status CheckAgreement(const Entry& entry) {
  const WrittenItem& first = entry.first();
  for (const Chunk& chunk : entry.chunks) {
    const WrittenItem& item = *chunk.item;
    if (item.path != first.path) {
      return Conflict(entry.chunks[0], chunk, "two different paths that join to this one key");
    }
    if (item.dtype != first.dtype || item.global_shape != first.global_shape) {
      return Conflict(entry.chunks[0], chunk,
                      absl::StrCat("it as ", first.dtype, Brackets(first.global_shape), " and as ",
                                   item.dtype, Brackets(item.global_shape)));
    }
    ABSL_RETURN_IF_ERROR(CheckBounds(item));
  }
  return absl::OkStatus();
}

// Drops replicas and empty chunks, and checks that the rest cover every element once. A leaf that
// is not a tensor is treated as a tensor of no dimensions.
absl::Status Tile(Entry& entry) {
  const int64_t total = Volume(entry.first().global_shape);
  if (total == 0) {
    entry.chunks.resize(1);
    return absl::OkStatus();
  }
  std::erase_if(entry.chunks, [](const Chunk& c) { return Volume(c.item->sizes) == 0; });
  const auto place = [](const Chunk& c) { return std::tie(c.item->offsets, c.item->sizes); };
  std::ranges::stable_sort(entry.chunks, {}, place);
  std::vector<Chunk> kept;
  std::vector<Chunk> open;  // The chunks that reach past the present offset in the first dimension.
  int64_t covered = 0;
  for (const Chunk& chunk : entry.chunks) {
    const WrittenItem& item = *chunk.item;
    if (!kept.empty() && place(kept.back()) == place(chunk)) {
      if (kept.back().item->digest == item.digest) continue;
      return Conflict(kept.back(), chunk,
                      "different values for it; let one write it, or give each its own name");
    }
    std::erase_if(open, [&](const Chunk& c) {
      return c.item->offsets[0] + c.item->sizes[0] <= item.offsets[0];
    });
    for (const Chunk& other : open) {
      if (!Overlap(*other.item, item)) continue;
      return Conflict(other, chunk,
                      absl::StrCat("chunks that overlap, at ", Brackets(other.item->offsets),
                                   " and ", Brackets(item.offsets)));
    }
    open.push_back(chunk);
    kept.push_back(chunk);
    covered += Volume(item.sizes);
  }
  if (covered != total) {
    return absl::InvalidArgumentError(absl::StrCat("the chunks cover ", covered, " of its ", total,
                                                   " elements; is a rank's receipt missing?"));
  }
  entry.chunks = std::move(kept);
  return absl::OkStatus();
}

// A leaf cannot have entries below it, but an empty dict gives way to them.
absl::Status CheckNesting(std::vector<Entry>& entries) {
  std::vector<Entry*> sorted;
  sorted.reserve(entries.size());
  for (Entry& entry : entries) sorted.push_back(&entry);
  std::ranges::sort(sorted, {}, [](const Entry* e) -> const DcpPath& { return e->first().path; });
  for (size_t i = 1; i < sorted.size(); ++i) {
    Entry& above = *sorted[i - 1];
    const DcpPath& path = above.first().path;
    const auto [end, next] = std::ranges::mismatch(path, sorted[i]->first().path);
    if (end != path.end()) {
      if (next->index() == end->index()) continue;
      return absl::InvalidArgumentError(absl::StrCat(above.key, " and ", sorted[i]->key,
                                                     " make one entry both a list and a dict"));
    }
    if (!above.first().empty_dict) {
      return absl::InvalidArgumentError(
          absl::StrCat(above.key, " is a leaf, so ", sorted[i]->key, " cannot lie below it"));
    }
    above.chunks.clear();
  }
  std::erase_if(entries, [](const Entry& entry) { return entry.chunks.empty(); });
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Entry>> Join(absl::Span<const DcpReceipt> receipts) {
  std::vector<Entry> entries;
  absl::flat_hash_map<std::string, size_t> indices;
  for (const DcpReceipt& receipt : receipts) {
    for (const WrittenItem& item : receipt.items) {
      const auto [known, fresh] = indices.try_emplace(FlatKey(item.path), entries.size());
      if (fresh) entries.push_back({.key = known->first});
      entries[known->second].chunks.push_back({&receipt, &item});
    }
  }
  for (Entry& entry : entries) {
    ABSL_RETURN_IF_ERROR(base::Within(entry.key, CheckAgreement(entry)));
    ABSL_RETURN_IF_ERROR(base::Within(entry.key, Tile(entry)));
  }
  ABSL_RETURN_IF_ERROR(CheckNesting(entries));
  return entries;
}

Pickler& Instance(Pickler& p, std::string_view name, std::string_view module = kMetadataModule) {
  return p.Global(module, name).EmptyTuple().NewObject();
}

void Size(Pickler& p, absl::Span<const int64_t> sizes) {
  p.Global("torch", "Size").Mark().Ints(sizes).Tuple().Reduce();
}

void PushDescription(Pickler& p, const Entry& entry) {
  if (!entry.is_tensor()) {
    Instance(p, "BytesStorageMetadata");
    return;
  }
  Instance(p, "TensorStorageMetadata").EmptyDict().Mark().Word("properties");
  // The state is dtype, layout, requires_grad, memory format (0 is contiguous) and pin_memory.
  Instance(p, "TensorProperties").Mark().Global("torch", entry.first().dtype);
  p.Global("torch.serialization", "_get_layout").Mark().Word("torch.strided").Tuple().Reduce();
  p.Bool(false).Global(kMetadataModule, "_MEM_FORMAT_ENCODING").Ints({0}).Reduce();
  p.Bool(false).Tuple().Build();
  Size(p.Word("size"), entry.first().global_shape);
  p.Word("chunks").EmptyList().Mark();
  for (const Chunk& chunk : entry.chunks) {
    Instance(p, "ChunkStorageMetadata").EmptyDict().Mark();
    Size(p.Word("offsets"), chunk.item->offsets);
    Size(p.Word("sizes"), chunk.item->sizes);
    p.SetItems().Build();
  }
  p.Appends().SetItems().Build();
}

void PushPath(Pickler& p, const DcpPath& path) {
  p.Mark();
  for (const auto& step : path) {
    const auto* key = std::get_if<std::string>(&step);
    key != nullptr ? p.Word(*key) : p.Int(std::get<int64_t>(step));
  }
  p.Tuple();
}

// Pushes a key and a value of `storage_data` for each chunk.
void PushLocations(Pickler& p, const Entry& entry) {
  int64_t index = 0;
  for (const auto& [writer, item] : entry.chunks) {
    Instance(p, "MetadataIndex").EmptyDict().Mark().Word("fqn").Word(entry.key).Word("index");
    if (entry.is_tensor()) {
      Size(p.Int(index++).Word("offset"), item->offsets);
    } else {
      p.None();
    }
    p.SetItems().Build();
    Instance(p, "_StorageInfo", "torch.distributed.checkpoint.filesystem").EmptyDict().Mark();
    p.Word("relative_path").Word(writer->FileName());
    p.Word("offset").Int(item->position).Word("length").Int(item->length).SetItems().Build();
  }
}

}  // namespace

absl::Status CheckBounds(const WrittenItem& chunk) {
  const std::vector<int64_t>& shape = chunk.global_shape;
  bool inside = chunk.offsets.size() == shape.size() && chunk.sizes.size() == shape.size();
  for (size_t d = 0; inside && d < shape.size(); ++d) {
    inside = chunk.sizes[d] >= 0 && chunk.offsets[d] >= 0 && chunk.offsets[d] <= shape[d] &&
             chunk.sizes[d] <= shape[d] - chunk.offsets[d];
  }
  if (inside && Volume(shape) >= 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("a chunk of shape ", Brackets(chunk.sizes), " at ", Brackets(chunk.offsets),
                   " does not fit a tensor of shape ", Brackets(shape)));
}

absl::StatusOr<std::string> PickleMetadata(absl::Span<const DcpReceipt> receipts) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Entry> entries, Join(receipts));
  Pickler p;
  Instance(p, "Metadata").EmptyDict().Mark();
  p.Word("state_dict_metadata").EmptyDict().Mark();
  for (const Entry& entry : entries) PushDescription(p.Word(entry.key), entry);
  p.SetItems().Word("planner_data").EmptyDict().Mark();
  for (const Entry& entry : entries) PushPath(p.Word(entry.key), entry.first().path);
  p.SetItems().Word("storage_data").EmptyDict().Mark();
  for (const Entry& entry : entries) PushLocations(p, entry);
  p.SetItems().Word("storage_meta").None().Word("version").Word("1.0.0").SetItems().Build();
  return WithChecksum(std::move(p).Finish());
}

}  // namespace baton::serialization::internal
