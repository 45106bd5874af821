#include "baton/serialization/read/dcp_metadata.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "baton/base/errors.h"
#include "baton/serialization/internal/metadata_checksum.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/read/tree.h"

namespace baton::serialization::internal {
namespace {

// A chunk takes some 130 bytes of metadata, and counts as some 100 objects.
constexpr int64_t kObjectsPerByte = 2;
constexpr int64_t kMaxCountedBytes = int64_t{1} << 32;

// Maps a key and a chunk's offsets to the chunk's _StorageInfo.
using Locations = absl::flat_hash_map<std::pair<std::string, std::vector<int64_t>>, Value>;

// Returns the attribute `name` of `object`, or None if it has none.
Value Attribute(const Value& object, const Value& name) {
  const Value* found = object.Find(name);
  return found != nullptr ? *found : Value();
}

// An item that is not an integer becomes -1, which the checks refuse.
at::DimVector Integers(const Value& tuple) {
  at::DimVector numbers;
  for (const Value& item : tuple.items()) numbers.push_back(item.is_int() ? item.as_int() : -1);
  return numbers;
}

std::string ChunkName(const DcpPiece& piece) {
  return absl::StrCat("the chunk at [", absl::StrJoin(piece.offsets, ", "), "]");
}

absl::Status Locate(const Locations& locations, const std::string& key, DcpPiece& piece) {
  const auto found = locations.find({key, {piece.offsets.begin(), piece.offsets.end()}});
  if (found == locations.end()) {
    return absl::DataLossError(absl::StrCat(ChunkName(piece), " is missing from storage_data"));
  }
  const Value file = Attribute(found->second, "relative_path");
  const Value start = Attribute(found->second, "offset");
  const Value length = Attribute(found->second, "length");
  if (!file.is_string() || file.as_string().size() > 4096 || !start.is_int() || !length.is_int()) {
    return absl::DataLossError(absl::StrCat(ChunkName(piece), " has a malformed location"));
  }
  piece.file = file.as_string();
  piece.start = start.as_int();
  piece.length = length.as_int();
  const Value transforms = Attribute(found->second, "transform_descriptors");
  for (const Value& transform : transforms.items()) {
    if (piece.zstd || transform != "stream.zstd/1") {
      return absl::UnimplementedError(absl::StrCat("unknown transform ", transform.ToString(80)));
    }
    piece.zstd = true;
  }
  return absl::OkStatus();
}

absl::Status AddChunks(const Value& entry, const Locations& locations, bool first, DcpItem& item) {
  const Value properties = Attribute(entry, "properties");
  // Its state is the tuple (dtype, layout, requires_grad, ...), or its attributes.
  const Value state = properties.is_object() ? properties.object().state : Value();
  const Value name = state.is_sequence() ? Attribute(state, 0) : Attribute(state, "dtype");
  const Value grad = state.is_sequence() ? Attribute(state, 2) : Attribute(state, "requires_grad");
  const auto dtype = DtypeOfGlobal(name.kind() == Value::Kind::kGlobal ? name.as_string() : "");
  if (!dtype || c10::isQIntType(*dtype)) {
    return absl::UnimplementedError(absl::StrCat("unknown dtype ", name.ToString(80)));
  }
  const at::DimVector shape = Integers(Attribute(entry, "size"));
  ABSL_RETURN_IF_ERROR(CheckShape(shape));
  if (!first && (item.spec.dtype != *dtype || item.spec.shape != shape)) {
    return absl::DataLossError("the ranks disagree about its dtype or shape");
  }
  item.spec = {.dtype = *dtype,
               .requires_grad = grad == true,
               .shape = shape,
               .strides = RowMajorStrides(shape)};
  const Value chunks = Attribute(entry, "chunks");
  for (const Value& chunk : chunks.items()) {
    DcpPiece piece = {.offsets = Integers(Attribute(chunk, "offsets")),
                      .sizes = Integers(Attribute(chunk, "sizes"))};
    if (std::ranges::count(piece.sizes, 0) > 0) continue;
    bool inside = piece.offsets.size() == shape.size() && piece.sizes.size() == shape.size();
    for (size_t i = 0; inside && i < shape.size(); ++i) {
      inside = Contains(shape[i], piece.offsets[i], piece.sizes[i]);
    }
    if (!inside)
      return absl::DataLossError(absl::StrCat(ChunkName(piece), " lies outside the tensor"));
    ABSL_RETURN_IF_ERROR(Locate(locations, item.key, piece));
    item.pieces.push_back(std::move(piece));
  }
  return absl::OkStatus();
}

bool Overlap(const DcpPiece& a, const DcpPiece& b) {
  for (size_t i = 0; i < a.sizes.size(); ++i) {
    if (a.offsets[i] >= b.offsets[i] + b.sizes[i] || b.offsets[i] >= a.offsets[i] + a.sizes[i])
      return false;
  }
  return true;
}

// The dimension that is cut most often, along which the fewest chunks meet.
size_t SweepDimension(const DcpItem& item) {
  std::pair<size_t, size_t> best = {0, 0};
  for (size_t i = 0; i < item.spec.shape.size(); ++i) {
    absl::flat_hash_set<int64_t> starts;
    for (const DcpPiece& piece : item.pieces) starts.insert(piece.offsets[i]);
    best = std::max(best, {starts.size(), i});
  }
  return best.second;
}

absl::Status AddEntry(const Value& entry, const Locations& locations, bool first, DcpItem& item) {
  const std::string_view type = entry.is_object() ? entry.object().type : std::string_view();
  const bool is_tensor = type.ends_with(".TensorStorageMetadata");
  if ((!is_tensor && !type.ends_with(".BytesStorageMetadata")) ||
      (!first && is_tensor != item.is_tensor)) {
    return absl::DataLossError("its metadata is malformed");
  }
  item.is_tensor = is_tensor;
  if (is_tensor) return AddChunks(entry, locations, first, item);
  return Locate(locations, item.key, (first ? item.pieces : item.copies).emplace_back());
}

absl::Status AboutKey(const Source& file, std::string_view key, const absl::Status& status) {
  if (status.ok()) return status;
  return base::Within(absl::StrCat(file.name(), ": key ", Quoted(key)), status);
}

absl::StatusOr<std::vector<DcpItem>> Merge(std::span<const SourcePtr> files, Context& context) {
  std::vector<DcpItem> items;
  absl::flat_hash_map<std::string, size_t> positions;
  for (const SourcePtr& file : files) {
    ABSL_ASSIGN_OR_RETURN(const std::string bytes, context.ReadAll(*file));
    if (context.options.check_crc && !ChecksumHolds(bytes)) {
      return file->Damaged("its CRC does not match its contents");
    }
    ABSL_ASSIGN_OR_RETURN(const Value metadata, Unpickle(bytes, *file, context, NoStorages));
    const Value entries = Attribute(metadata, "state_dict_metadata");
    const Value storage = Attribute(metadata, "storage_data");
    const Value paths = Attribute(metadata, "planner_data");
    if (!entries.is_dict() || !storage.is_dict()) {
      return file->Damaged("not the metadata of a torch.distributed.checkpoint");
    }
    Locations locations;
    for (const auto& [index, location] : storage.entries()) {
      const Value key = Attribute(index, "fqn");
      const at::DimVector offsets = Integers(Attribute(index, "offset"));
      if (key.is_string())
        locations[{key.as_string(), {offsets.begin(), offsets.end()}}] = location;
    }
    for (const auto& [key, entry] : entries.entries()) {
      if (!key.is_string()) return file->Damaged("a key is no string");
      const auto [position, first] = positions.try_emplace(key.as_string(), items.size());
      if (first) {
        const Value path = Attribute(paths, key);
        items.push_back(
            {.key = key.as_string(), .path = {path.items().begin(), path.items().end()}});
        if (path.items().empty()) items.back().path = {key};
      }
      DcpItem& item = items[position->second];
      ABSL_RETURN_IF_ERROR(AboutKey(*file, item.key, AddEntry(entry, locations, first, item)));
    }
  }
  int64_t comparisons_left = context.options.max_objects;
  for (DcpItem& item : items) {
    if (!item.is_tensor) continue;
    ABSL_RETURN_IF_ERROR(AboutKey(*files[0], item.key, CheckTiling(item, comparisons_left)));
  }
  return items;
}

}  // namespace

// Chunks that lie inside a tensor tile it if none overlap and their volumes add up.
absl::Status CheckTiling(DcpItem& item, int64_t& comparisons_left) {
  std::vector<DcpPiece>& pieces = item.pieces;
  const auto box = [](const DcpPiece& piece) { return std::tie(piece.offsets, piece.sizes); };
  std::ranges::stable_sort(pieces, {}, box);
  // Without coordination, every rank saves what is replicated.
  for (size_t i = 1; i < pieces.size(); ++i) {
    if (box(pieces[i]) == box(pieces[i - 1])) item.copies.push_back(pieces[i]);
  }
  pieces.erase(std::ranges::unique(pieces, {}, box).begin(), pieces.end());
  if (pieces.size() > 1) {
    const size_t dim = SweepDimension(item);
    std::ranges::stable_sort(pieces, {}, [&](const DcpPiece& piece) { return piece.offsets[dim]; });
    for (auto a = pieces.begin(); a != pieces.end(); ++a) {
      for (auto b = a + 1; b != pieces.end() && b->offsets[dim] < a->offsets[dim] + a->sizes[dim];
           ++b) {
        if (--comparisons_left < 0)
          return absl::ResourceExhaustedError("too many chunks (max_objects)");
        if (Overlap(*a, *b)) {
          return absl::DataLossError(absl::StrCat(ChunkName(*a), " overlaps ", ChunkName(*b)));
        }
      }
    }
  }
  int64_t covered = 0;
  for (const DcpPiece& piece : pieces) covered += c10::multiply_integers(piece.sizes);
  if (covered == item.spec.numel()) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("chunks are missing: those listed cover ", covered,
                                          " of its ", item.spec.numel(), " elements"));
}

absl::StatusOr<std::vector<DcpItem>> ReadDcpMetadata(std::span<const SourcePtr> files,
                                                     Context& context) {
  // A large job has millions of chunks. These files are never compressed, so an allowance by their
  // size admits any real one, and leaves a small hostile one no more room than any other pickle.
  int64_t bytes = 0;
  for (const SourcePtr& file : files) bytes += std::min(file->size(), kMaxCountedBytes);
  const int64_t limit = context.options.max_objects;
  const int64_t allowance =
      std::min(kObjectsPerByte * bytes, INT64_MAX - std::max<int64_t>(limit, 0));
  Context wider = context;
  wider.options.max_objects += allowance;
  absl::StatusOr<std::vector<DcpItem>> items = Merge(files, wider);
  context.objects = std::max(context.objects, wider.objects - allowance);
  context.held_bytes = wider.held_bytes;
  return items;
}

}  // namespace baton::serialization::internal
