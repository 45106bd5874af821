// Where the tokens lie in llm.c's, Megatron's and NumPy's files, and in a bare `.bin` file.
//
//   ABSL_ASSIGN_OR_RETURN(const TokenLayout layout, ReadTokenLayout(file->bytes()));
//
// Error messages are worded to follow the file's name.
#ifndef BATON_LM_DATA_TOKEN_FORMAT_H_
#define BATON_LM_DATA_TOKEN_FORMAT_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::lm::internal {

// `count` little-endian integers from byte `offset` to the end of the file.
struct TokenLayout {
  int64_t offset = 0;
  int64_t count = 0;
  int width = 2;
  bool is_signed = false;
};

// Whether `bytes` start with NumPy's or llm.c's magic.
bool HasTokenHeader(std::string_view bytes);

// Whether `bytes` start as a Megatron `.idx` file does.
bool IsMegatronIndex(std::string_view bytes);

// Returns the layout of a NumPy, llm.c or headerless file. A headerless file is taken to hold
// uint16, and is refused if it seems to hold something else, such as wider integers.
absl::StatusOr<TokenLayout> ReadTokenLayout(std::string_view bytes);

// Returns the layout of a Megatron `.bin` file of `data_bytes` bytes, given the contents of its
// `.idx` file.
absl::StatusOr<TokenLayout> ReadMegatronLayout(std::string_view index, int64_t data_bytes);

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_TOKEN_FORMAT_H_
