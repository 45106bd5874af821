#include "baton/serialization/read/torch_file.h"

#include <algorithm>
#include <array>
#include <deque>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/errors.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/read/pt2.h"
#include "baton/serialization/read/tree.h"
#include "baton/serialization/zip/zip.h"

namespace baton::serialization::internal {
namespace {

absl::Status TooSmall(const StorageId& id, int64_t bytes) {
  return absl::DataLossError(absl::StrCat("the storage ", Quoted(id.key), " should have ", id.bytes,
                                          " bytes, but has ", bytes));
}

class TorchZip {
 public:
  TorchZip(std::shared_ptr<const zip::Archive> archive, Context& context)
      : archive_(std::move(archive)), context_(context) {}

  absl::StatusOr<Value> Open() {
    ABSL_RETURN_IF_ERROR(FindFolder());
    if (const zip::Entry* entry = Find("byteorder")) {
      ABSL_ASSIGN_OR_RETURN(const std::string order, context_.ReadAll(*Record(*entry)));
      if (order != "little" && order != "big") return Record(*entry)->Damaged("unknown byte order");
      big_endian_ = order == "big";
    }
    ABSL_ASSIGN_OR_RETURN(Value root, Load("data"));
    if (Find("constants.pkl") != nullptr && root.is_object() && root.object().state.is_dict()) {
      ABSL_ASSIGN_OR_RETURN(const Value constants, Load("constants"));
      InertObject module = root.object();
      if (constants.size() > 0) module.state.Set("CONSTANTS", constants);
      root = Value::Object(std::move(module));
    }
    if (context_.to_verify != nullptr) {
      for (const zip::Entry& entry : archive_->entries())
        context_.to_verify->push_back(Record(entry));
    }
    return root;
  }

 private:
  // The shallowest data.pkl counts: re-zipping can add folders and stray files.
  absl::Status FindFolder() {
    constexpr std::string_view kPickle = "data.pkl";
    std::string_view best;
    for (const zip::Entry& entry : archive_->entries()) {
      if ((entry.name == kPickle || entry.name.ends_with("/data.pkl")) &&
          (best.empty() || entry.name.size() < best.size())) {
        best = entry.name;
      }
    }
    if (best.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat(archive_->file()->name(),
                       ": a zip archive, but no PyTorch checkpoint: it has no data.pkl"));
    }
    folder_ = best.substr(0, best.size() - kPickle.size());
    return absl::OkStatus();
  }

  const zip::Entry* Find(std::string_view name) const {
    return archive_->Find(absl::StrCat(folder_, name));
  }

  // A pickle names its storages in the archive's order, so the next entry is tried first.
  const zip::Entry* FindStorage(std::string_view folder, std::string_view key) {
    const std::span<const zip::Entry> entries = archive_->entries();
    const std::string_view next = next_ < entries.size() ? entries[next_].name : "";
    const bool guessed = next.size() == folder.size() + key.size() && next.starts_with(folder) &&
                         next.ends_with(key);
    const zip::Entry* entry = guessed ? &entries[next_] : archive_->Find(absl::StrCat(folder, key));
    if (entry != nullptr) next_ = entry - entries.data() + 1;
    return entry;
  }

  // One source for each record, which is what makes tensors share a storage.
  SourcePtr Record(const zip::Entry& entry) const { return archive_->Record(entry); }

  // Loads NAME.pkl, whose storages are under NAME/.
  absl::StatusOr<Value> Load(std::string_view name) {
    ABSL_ASSIGN_OR_RETURN(const std::string bytes,
                          context_.ReadAll(*Record(*Find(absl::StrCat(name, ".pkl")))));
    const std::string folder = absl::StrCat(folder_, name, "/");
    return Unpickle(bytes, *archive_->file(), context_,
                    [&](const StorageId& id) -> absl::StatusOr<Stored> {
                      const zip::Entry* entry = FindStorage(folder, id.key);
                      if (entry == nullptr) return NoStorages(id);
                      if (id.bytes > entry->size) return TooSmall(id, entry->size);
                      return Stored{Record(*entry), big_endian_};
                    });
  }

  std::shared_ptr<const zip::Archive> archive_;
  Context& context_;
  std::string_view folder_;
  size_t next_ = 0;
  bool big_endian_ = false;
};

// Reads pickles that follow one another, whose lengths nothing states.
class PickleStream {
 public:
  PickleStream(const Source& file, Context& context) : file_(file), context_(context) {}

  int64_t offset() const { return offset_; }

  // The graph lives as long as this stream.
  absl::StatusOr<pickle::Graph> Next() {
    const int64_t rest = file_.size() - offset_;
    std::string& bytes = buffers_.emplace_back();
    for (int64_t length = std::min<int64_t>(4096, rest);; length = std::min(length * 4, rest)) {
      ABSL_RETURN_IF_ERROR(context_.Hold(file_, length - std::ssize(bytes)));
      ABSL_ASSIGN_OR_RETURN(bytes, file_.ReadString(offset_, length));
      absl::StatusOr<pickle::Graph> graph = pickle::Parse(bytes, context_.options.max_objects);
      if (graph.ok()) {
        offset_ += static_cast<int64_t>(graph->length());
        return graph;
      }
      if (!absl::IsOutOfRange(graph.status())) return base::Within(file_.name(), graph.status());
      if (length == rest) return file_.Damaged(graph.status().message());
    }
  }

 private:
  const Source& file_;
  Context& context_;
  std::deque<std::string> buffers_;
  int64_t offset_ = 0;
};

// Finds the storages that `keys` lists, which follow one another from `offset`. Only the ids in
// `graph` tell how long their elements are.
absl::StatusOr<absl::flat_hash_map<std::string_view, SourcePtr>> LocateStorages(
    const SourcePtr& file, int64_t offset, const pickle::Graph& graph, const pickle::Graph& keys) {
  absl::flat_hash_map<std::string_view, StorageId> ids;
  for (pickle::Ref ref = 0; ref < graph.size(); ++ref) {
    const auto id = ParseStorageId(graph, ref);
    if (!id.ok()) return base::Within(file->name(), id.status());
    if (id->has_value()) ids.emplace((*id)->key, **id);
  }
  absl::flat_hash_map<std::string_view, SourcePtr> storages;
  for (const pickle::Ref key : keys.items(keys.root())) {
    const auto found = ids.find(keys.text(key));
    if (found == ids.end()) {
      return file->Damaged(absl::StrCat("nothing describes the storage ", Quoted(keys.text(key))));
    }
    const StorageId& id = found->second;
    std::array<char, sizeof(int64_t)> count;
    if (!Contains(file->size(), offset + std::ssize(count), id.bytes)) {
      return file->Damaged(absl::StrCat("cut off (truncated) in the storage ", Quoted(id.key)));
    }
    ABSL_RETURN_IF_ERROR(file->Read(offset, count));
    if (LoadLittle<uint64_t>(count.data()) != id.bytes / c10::elementSize(id.dtype)) {
      return file->Damaged(absl::StrCat("the storage ", Quoted(id.key), " has the wrong size"));
    }
    storages[id.key] = RangeSource(file, offset + std::ssize(count), id.bytes);
    offset += std::ssize(count) + id.bytes;
  }
  return storages;
}

}  // namespace

absl::StatusOr<Value> OpenTorchZip(const SourcePtr& file, Context& context) {
  ABSL_ASSIGN_OR_RETURN(auto archive, zip::Archive::Open(file, context.options));
  if (!IsPt2(*archive)) return TorchZip(std::move(archive), context).Open();
  ABSL_ASSIGN_OR_RETURN(Pt2 program, ReadPt2(*archive, context));
  return std::move(program.weights);
}

absl::StatusOr<Value> OpenTorchLegacy(const SourcePtr& file, Context& context) {
  PickleStream stream(*file, context);
  // Skip the magic number, the version and the saver's system. The data is little-endian on any
  // system.
  for (int i = 0; i < 3; ++i) ABSL_RETURN_IF_ERROR(stream.Next().status());
  ABSL_ASSIGN_OR_RETURN(const pickle::Graph graph, stream.Next());
  ABSL_ASSIGN_OR_RETURN(const pickle::Graph keys, stream.Next());
  ABSL_ASSIGN_OR_RETURN(const auto storages, LocateStorages(file, stream.offset(), graph, keys));
  if (context.to_verify != nullptr) context.to_verify->push_back(file);
  return BuildTree(graph, *file, context, [&](const StorageId& id) -> absl::StatusOr<Stored> {
    const auto found = storages.find(id.key);
    if (found == storages.end()) return NoStorages(id);
    if (id.bytes > found->second->size()) return TooSmall(id, found->second->size());
    return Stored{found->second};
  });
}

}  // namespace baton::serialization::internal
