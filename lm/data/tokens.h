// One stream of tokens, which may lie in several mapped files.
//
//   Tokens tokens;
//   tokens.Append(file, layout);
//   ABSL_RETURN_IF_ERROR(tokens.Read(/*begin=*/0, row));
#ifndef BATON_LM_DATA_TOKENS_H_
#define BATON_LM_DATA_TOKENS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "baton/lm/data/mapped_file.h"
#include "baton/lm/data/token_format.h"

namespace baton::lm::internal {

struct TokenScan {
  int64_t largest = 0;
  std::string fingerprint;
};

class Tokens {
 public:
  void Append(std::shared_ptr<const MappedFile> file, const TokenLayout& layout);

  int64_t size() const { return shards_.empty() ? 0 : shards_.back().end; }

  // Fills `out` with the tokens from `begin` on, which must exist.
  absl::Status Read(int64_t begin, std::span<int64_t> out) const;

  // Lets the pages of the tokens before `end` leave this process's memory.
  void Release(int64_t end) const;

  // Reads every token, to find the largest id and a fingerprint. Fails on an id that is negative or
  // too large for any vocabulary. The fingerprint is a checksum of the tokens at `width` bytes
  // each: by default 2 if they fit, and otherwise 4. The result for a long stream is cached.
  absl::StatusOr<TokenScan> Scan(std::optional<int> width) const;

 private:
  struct Shard {
    std::shared_ptr<const MappedFile> file;
    TokenLayout layout;
    int64_t end = 0;  // The number of tokens in this shard and all earlier ones.
  };

  absl::StatusOr<TokenScan> ScanNow(std::optional<int> width) const;

  std::vector<Shard> shards_;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_TOKENS_H_
