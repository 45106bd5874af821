#include "baton/serialization/open.h"

#include <ATen/Parallel.h>

#include <mutex>
#include <string>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "baton/base/errors.h"
#include "baton/serialization/internal/parallel.h"
#include "baton/serialization/internal/source.h"
#include "baton/serialization/internal/tensor_spec.h"
#include "baton/serialization/internal/text.h"
#include "baton/serialization/read/context.h"
#include "baton/serialization/read/dcp.h"
#include "baton/serialization/read/file.h"
#include "baton/serialization/read/folder.h"
#include "baton/serialization/read/hugging_face.h"

namespace baton::serialization {
namespace {

// A safetensors file can start with a brace too, but zero bytes follow it.
bool IsJson(const internal::Source& file) {
  const auto head = file.ReadString(0, std::min<int64_t>(file.size(), 16));
  return head.ok() && absl::StripLeadingAsciiWhitespace(*head).starts_with('{') &&
         head->find('\0') == std::string::npos;
}

absl::StatusOr<Value> OpenPath(const std::filesystem::path& path, internal::Context& context) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    ABSL_ASSIGN_OR_RETURN(const auto folder, internal::Folder::OnDisk(path));
    return IsDcp(folder) ? OpenDcp(folder, context) : OpenModelFolder(folder, context);
  }
  ABSL_ASSIGN_OR_RETURN(const internal::SourcePtr file, internal::FileSource(path));
  const bool index = IsJson(*file);
  if (!index && path.filename() != ".metadata") return OpenFile(file, context);
  ABSL_ASSIGN_OR_RETURN(const auto folder, internal::Folder::OnDisk(
                                               path.has_parent_path() ? path.parent_path() : "."));
  return index ? OpenShardIndex(folder, path.filename(), context) : OpenDcp(folder, context);
}

absl::StatusOr<Value> OpenCatching(const std::filesystem::path& path, internal::Context context) {
  try {
    return OpenPath(path, context);
  } catch (const std::exception& exception) {
    return base::Within(internal::Printable(path.native(), 4096), base::FromException(exception));
  }
}

absl::Status VerifyChunk(const internal::Chunk& chunk) {
  std::vector<internal::SourcePtr> records;
  ABSL_RETURN_IF_ERROR(chunk.open(&records).status());
  for (const internal::SourcePtr& record : records)
    ABSL_RETURN_IF_ERROR(record->Scan([](int64_t) {}));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Value> Open(const std::filesystem::path& path, const OpenOptions& options) {
  return OpenCatching(path, {options});
}

absl::Status Verify(const std::filesystem::path& path, const OpenOptions& options,
                    absl::FunctionRef<void(int64_t, int64_t)> progress) {
  std::vector<internal::SourcePtr> sources;
  internal::Context context = {options, &sources};
  context.options.check_crc = true;
  ABSL_ASSIGN_OR_RETURN(const Value root, OpenCatching(path, context));
  const std::vector<FlatTensor> tensors = Flatten(root);
  std::vector<const internal::Chunk*> chunks;
  int64_t total = 0;
  for (const internal::SourcePtr& source : sources) total += source->size();
  for (const FlatTensor& named : tensors) {
    if (const auto* chunked = std::get_if<internal::Chunked>(&named.tensor.spec().data)) {
      for (const auto& chunk : *chunked->chunks) {
        chunks.push_back(chunk.get());
        total += chunk->stored_bytes;
      }
    } else if (named.tensor.layout() != at::kStrided) {
      ABSL_RETURN_IF_ERROR(named.tensor.Materialize().status());  // Checks the indices.
    }
  }
  std::mutex mutex;
  int64_t done = 0;
  const auto advance = [&](int64_t bytes) {
    const std::lock_guard lock(mutex);
    progress(done += bytes, total);
  };
  const int threads = at::get_num_threads();
  ABSL_RETURN_IF_ERROR(internal::ParallelFor(std::ssize(sources), threads,
                                             [&](int64_t i) { return sources[i]->Scan(advance); }));
  return internal::ParallelFor(std::ssize(chunks), threads, [&](int64_t i) {
    const absl::Status status = VerifyChunk(*chunks[i]);
    advance(chunks[i]->stored_bytes);
    return status;
  });
}

}  // namespace baton::serialization
