#include "baton/serialization/read/dcp.h"

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/serialization/internal/decompress.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/read/dcp_metadata.h"
#include "baton/serialization/read/file.h"
#include "baton/serialization/read/rebuild.h"
#include "baton/serialization/read/safetensors.h"

namespace baton::serialization::internal {
namespace {

bool IsRankMetadata(std::string_view name) {
  return name.starts_with("__") && name.ends_with(".metadata");
}

// A .distcp file.
class DcpShard {
 public:
  explicit DcpShard(SourcePtr file) : file_(std::move(file)) {}

  const Source& file() const { return *file_; }

  // Opens a piece that is a `torch.save` file of its own.
  absl::StatusOr<Value> OpenSaved(const DcpPiece& piece, Context& context) const {
    SourcePtr source = RangeSource(file_, piece.start, piece.length);
    if (piece.zstd) {
      ABSL_ASSIGN_OR_RETURN(source, ZstdSource(source, context.options.max_decompressed_bytes));
    }
    return OpenFile(source, context);
  }

  absl::StatusOr<Value> OpenChunk(const std::string& key, const DcpPiece& piece, Context& context) {
    ABSL_ASSIGN_OR_RETURN(const std::string head, file_->ReadString(piece.start, 9));
    // With safetensors payloads, every chunk points at the start of one file that holds them all.
    if (head[7] != '\0' || head[8] != '{' || head.starts_with("PK\3\4") ||
        head.starts_with("\x28\xb5\x2f\xfd")) {
      return OpenSaved(piece, context);
    }
    const std::lock_guard lock(mutex_);
    Value& payload = payloads_[piece.start];
    if (payload.is_none()) {
      ABSL_ASSIGN_OR_RETURN(
          payload,
          OpenSafetensors(RangeSource(file_, piece.start, file_->size() - piece.start), context));
    }
    const Value* tensor = payload.Find(key);
    return tensor != nullptr ? *tensor : Value();
  }

 private:
  const SourcePtr file_;
  std::mutex mutex_;
  std::map<int64_t, Value> payloads_;
};

std::unique_ptr<Chunk> MakeChunk(std::shared_ptr<DcpShard> shard, const DcpItem& item,
                                 const DcpPiece& piece, const OpenOptions& options) {
  auto chunk = std::make_unique<Chunk>();
  chunk->offsets = piece.offsets;
  chunk->sizes = piece.sizes;
  chunk->stored_bytes = piece.length;
  chunk->open = [shard = std::move(shard), key = item.key, dtype = item.spec.dtype, piece,
                 options](std::vector<SourcePtr>* to_verify) -> absl::StatusOr<SpecPtr> {
    Context context = {options, to_verify};
    ABSL_ASSIGN_OR_RETURN(const Value value, shard->OpenChunk(key, piece, context));
    if (!value.is_tensor() || !std::holds_alternative<Stored>(value.tensor().spec().data) ||
        value.tensor().dtype() != dtype || value.tensor().spec().shape != piece.sizes) {
      return shard->file().Damaged(absl::StrCat("a chunk of ", Quoted(key), " holds ",
                                                value.ToString(80),
                                                ", which is not what the metadata says"));
    }
    return std::make_shared<const TensorSpec>(value.tensor().spec());
  };
  return chunk;
}

struct Leaf {
  std::span<const Value> path;
  Value value;
};

// Nests `leaves`, whose paths agree before `depth`. As in PyTorch, indices make a list, with None
// in its gaps. Nothing is returned if paths collide.
std::optional<Value> Nest(const std::vector<const Leaf*>& leaves, size_t depth) {
  Value positions = Value::Dict();
  std::vector<std::vector<const Leaf*>> groups;
  for (const Leaf* leaf : leaves) {
    if (leaf->path.size() == depth)
      return leaves.size() == 1 ? std::optional(leaf->value) : std::nullopt;
    if (positions.Find(leaf->path[depth]) == nullptr) {
      positions.Set(leaf->path[depth], groups.size());
      groups.emplace_back();
    }
    groups[positions.Find(leaf->path[depth])->as_int()].push_back(leaf);
  }
  // Far-apart indices stay a dict, so that one large number cannot claim all memory.
  const int64_t max_index = 64 + 8 * std::ssize(groups);
  bool list = depth > 0;
  std::vector<Value::Entry> entries;
  for (const auto& [key, position] : positions.entries()) {
    std::optional<Value> child = Nest(groups[position.as_int()], depth + 1);
    if (!child) return std::nullopt;
    entries.emplace_back(key, *std::move(child));
    list &= key.is_int() && Contains(max_index, key.as_int(), 1);
  }
  if (!list) return Value::Dict(std::move(entries));
  std::vector<Value> items;
  for (auto& [key, child] : entries) {
    items.resize(std::max<size_t>(items.size(), key.as_int() + 1));
    items[key.as_int()] = std::move(child);
  }
  return Value::List(std::move(items));
}

class DcpReader {
 public:
  DcpReader(const Folder& folder, Context& context) : folder_(folder), context_(context) {}

  absl::StatusOr<Value> Load(const DcpItem& item) {
    if (context_.to_verify != nullptr) {
      ABSL_RETURN_IF_ERROR(ListCopies(item));
    }
    if (!item.is_tensor) {
      ABSL_ASSIGN_OR_RETURN(const auto shard, ShardOf(item, item.pieces[0]));
      return shard->OpenSaved(item.pieces[0], context_);
    }
    auto chunks = std::make_shared<std::vector<std::unique_ptr<Chunk>>>();
    for (const DcpPiece& piece : item.pieces) {
      ABSL_ASSIGN_OR_RETURN(auto shard, ShardOf(item, piece));
      chunks->push_back(MakeChunk(std::move(shard), item, piece, context_.options));
    }
    TensorSpec spec = item.spec;
    spec.data = Chunked{std::move(chunks), std::vector<int64_t>(spec.shape.size())};
    return MakeLazy(std::move(spec));
  }

 private:
  // Opening a piece adds its records to those that are verified.
  absl::Status ListCopies(const DcpItem& item) {
    for (const DcpPiece& copy : item.copies) {
      ABSL_ASSIGN_OR_RETURN(const auto shard, ShardOf(item, copy));
      ABSL_RETURN_IF_ERROR(
          item.is_tensor
              ? MakeChunk(shard, item, copy, context_.options)->open(context_.to_verify).status()
              : shard->OpenSaved(copy, context_).status());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::shared_ptr<DcpShard>> ShardOf(const DcpItem& item, const DcpPiece& piece) {
    std::shared_ptr<DcpShard>& shard = shards_[piece.file];
    if (!shard) {
      ABSL_ASSIGN_OR_RETURN(SourcePtr file, folder_.OpenShard(piece.file, /*keep_open=*/false));
      shard = std::make_shared<DcpShard>(std::move(file));
    }
    if (Contains(shard->file().size(), piece.start, piece.length)) return shard;
    return shard->file().Damaged(absl::StrCat("cut off (truncated): it has ", shard->file().size(),
                                              " bytes, but ", Quoted(item.key), " takes ",
                                              piece.length, " from byte ", piece.start));
  }

  const Folder& folder_;
  Context& context_;
  std::map<std::string, std::shared_ptr<DcpShard>> shards_;
};

absl::StatusOr<std::vector<DcpItem>> ReadItems(const Folder& folder, Context& context) {
  // Sort by rank, so that "__2.metadata" comes before "__10.metadata".
  std::vector<std::string> names(folder.files.begin(), folder.files.end());
  std::ranges::sort(names, {}, [](std::string_view name) { return std::pair(name.size(), name); });
  std::vector<SourcePtr> files;
  for (const std::string& name : names) {
    if (folder.Has(".metadata") ? name == ".metadata" : IsRankMetadata(name)) {
      ABSL_ASSIGN_OR_RETURN(files.emplace_back(), folder.open(name, false));
    }
  }
  if (files.empty()) {
    return absl::DataLossError(absl::StrCat(
        folder.name, ": an incomplete checkpoint: .metadata, which is written last, is missing"));
  }
  return ReadDcpMetadata(files, context);
}

}  // namespace

bool IsDcp(const Folder& folder) {
  return std::ranges::any_of(folder.files, [](std::string_view name) {
    return name == ".metadata" || IsRankMetadata(name) || name.ends_with(".distcp");
  });
}

absl::StatusOr<Value> OpenDcp(const Folder& folder, Context& context) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<DcpItem> items, ReadItems(folder, context));
  DcpReader reader(folder, context);
  std::vector<Leaf> leaves(items.size());
  std::vector<const Leaf*> all;
  for (size_t i = 0; i < items.size(); ++i) {
    leaves[i].path = items[i].path;
    if (std::ssize(items[i].path) > context.options.max_depth ||
        !std::ranges::all_of(items[i].path,
                             [](const Value& key) { return key.is_string() || key.is_int(); })) {
      return absl::DataLossError(absl::StrCat(folder.name, ": the path of ", Quoted(items[i].key),
                                              " is malformed or too deep"));
    }
    ABSL_ASSIGN_OR_RETURN(leaves[i].value, reader.Load(items[i]));
    all.push_back(&leaves[i]);
  }
  std::optional<Value> root = Nest(all, 0);
  if (!root) return absl::DataLossError(absl::StrCat(folder.name, ": two keys have the same path"));
  if (folder.Has("meta.pt")) {
    ABSL_ASSIGN_OR_RETURN(const SourcePtr file, folder.open("meta.pt", true));
    ABSL_ASSIGN_OR_RETURN(const Value extra, OpenFile(file, context));
    if (!extra.is_dict()) return file->Damaged("it holds no dict");
    for (const auto& [key, value] : extra.entries()) root->Set(key, value);
  }
  return *std::move(root);
}

}  // namespace baton::serialization::internal
