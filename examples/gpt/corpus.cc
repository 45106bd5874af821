#include "baton/examples/gpt/corpus.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/randperm.h>
#include <ATen/ops/stack.h>

#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "baton/base/files.h"
#include "baton/module/seeds.h"

namespace gpt {

absl::StatusOr<at::Tensor> ReadTokens(const std::filesystem::path& path, int64_t vocab) {
  std::set<std::filesystem::path> files = {path};
  if (std::filesystem::is_directory(path)) {
    files.clear();
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path)) {
      if (entry.is_regular_file()) files.insert(entry.path());
    }
  }
  std::string bytes;
  for (const auto& file : files) {
    ABSL_ASSIGN_OR_RETURN(const std::string contents, baton::base::ReadFile(file));
    bytes += contents;
  }
  if (bytes.empty()) return absl::InvalidArgumentError(absl::StrCat(path.string(), " is empty"));
  const int size = path.extension() == ".bin" ? 2 : 1;
  const at::Tensor tokens =
      at::from_blob(bytes.data(), std::ssize(bytes) / size, size == 2 ? at::kUInt16 : at::kByte)
          .to(at::kInt);
  if (tokens.numel() > 0 && tokens.max().item<int>() >= vocab) {
    return absl::InvalidArgumentError(absl::StrCat(path.string(), " has tokens past --vocab"));
  }
  return tokens;
}

int64_t CountSequences(const at::Tensor& tokens, int64_t context) {
  return std::max<int64_t>(tokens.numel() - 1, 0) / context;
}

baton::loop::Batches Sequences(at::Tensor tokens, int64_t context, int64_t batch,
                               std::optional<uint64_t> shuffle_seed) {
  return [=](int64_t step, int64_t begin, int64_t end) -> std::map<std::string, at::Tensor> {
    const int64_t count = CountSequences(tokens, context);
    std::vector<at::Tensor> rows;
    for (int64_t sample = (step - 1) * batch + begin; sample < (step - 1) * batch + end; ++sample) {
      int64_t k = sample % count;
      if (shuffle_seed) {
        const uint64_t seed = baton::module::DeriveSeed(*shuffle_seed, sample / count);
        k = at::randperm(count, at::detail::createCPUGenerator(seed), at::kLong)[k].item<int64_t>();
      }
      rows.push_back(tokens.narrow(0, k * context, context + 1));
    }
    const at::Tensor window = at::stack(rows).to(at::kLong);
    return {{"input", window.slice(1, 0, -1).contiguous()},
            {"target", window.slice(1, 1).contiguous()}};
  };
}

}  // namespace gpt
