#include "baton/lm/data/token_format.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "baton/lm/text/utf8.h"

namespace baton::lm::internal {
namespace {

constexpr std::string_view kNumPyMagic = "\x93NUMPY";
constexpr int32_t kLlmcGpt2Magic = 20240520;
constexpr int32_t kLlmcLlamaMagic = 20240801;
constexpr int64_t kLlmcHeader = 1024;

template <typename T>
T Load(std::string_view bytes, size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::StatusOr<TokenLayout> CheckSize(const TokenLayout& layout, std::string_view bytes) {
  const int64_t data = std::ssize(bytes) - layout.offset;
  if (data % layout.width == 0 && data / layout.width == layout.count) return layout;
  return Refuse("is cut off or damaged: its header promises ", layout.count, " tokens of ",
                layout.width, " bytes, but ", data, " bytes follow. Copy or download it again");
}

bool IsLlmc(std::string_view bytes) {
  if (bytes.size() < 4) return false;
  const auto magic = Load<int32_t>(bytes, 0);
  if (magic == kLlmcGpt2Magic || magic == kLlmcLlamaMagic) return true;
  // llm.c's other files also start with a date, in a header that is mostly zeros.
  return magic / 100000 == 202 && bytes.size() >= kLlmcHeader &&
         bytes.find_first_not_of('\0', 256) >= kLlmcHeader;
}

absl::StatusOr<TokenLayout> ReadLlmc(std::string_view bytes) {
  if (bytes.size() < kLlmcHeader) return Refuse("is cut off within its llm.c header");
  const auto magic = Load<int32_t>(bytes, 0);
  const auto version = Load<int32_t>(bytes, 4);
  if (!(magic == kLlmcGpt2Magic && version == 1) && !(magic == kLlmcLlamaMagic && version == 7)) {
    return Refuse("has an llm.c header with magic ", magic, " and version ", version,
                  ". A file of tokens has 20240520 and 1, or 20240801 and 7");
  }
  return CheckSize({.offset = kLlmcHeader,
                    .count = Load<uint32_t>(bytes, 8),
                    .width = magic == kLlmcGpt2Magic ? 2 : 4},
                   bytes);
}

// What follows `key` and its colon in the text of a Python dict. Empty if the key is absent.
std::string_view After(std::string_view dict, std::string_view key) {
  const size_t colon = dict.find(':', dict.find(key));
  if (colon == std::string_view::npos) return {};
  return absl::StripLeadingAsciiWhitespace(dict.substr(colon + 1));
}

absl::StatusOr<TokenLayout> ReadNumPy(std::string_view bytes) {
  absl::Status damaged = Refuse("has a damaged NumPy header. Save it again with numpy.save");
  if (bytes.size() < 12 || bytes[6] < 1 || bytes[6] > 3) return damaged;
  const size_t start = bytes[6] == 1 ? 10 : 12;
  const size_t length = bytes[6] == 1 ? Load<uint16_t>(bytes, 8) : Load<uint32_t>(bytes, 8);
  if (length > bytes.size() - start) return damaged;
  const std::string_view dict = bytes.substr(start, length);

  const std::string_view type = After(dict, "descr");
  std::string_view shape = After(dict, "shape");
  if (type.size() < 5 || !shape.starts_with('(')) return damaged;
  const int width = type[3] - '0';
  if ((type[1] != '<' && type[1] != '|') || (type[2] != 'i' && type[2] != 'u') ||
      (width != 1 && width != 2 && width != 4 && width != 8) || type[4] != type[0]) {
    return Refuse(
        "is a NumPy array of ",
        absl::Utf8SafeCHexEscape(type.substr(1, std::min<size_t>(type.find(type[0], 1) - 1, 20))),
        ", not of little-endian integers. Save tokens.astype('<i4')");
  }
  shape = shape.substr(1, shape.find(')') - 1);
  int64_t count = 1;
  int long_axes = 0;
  for (const std::string_view part : absl::StrSplit(shape, ',', absl::SkipWhitespace())) {
    int64_t size = 0;
    if (!absl::SimpleAtoi(part, &size) || size < 0 || __builtin_mul_overflow(count, size, &count)) {
      return damaged;
    }
    if (size > 1) ++long_axes;
  }
  if (long_axes > 1 && !After(dict, "fortran_order").starts_with("False")) {
    return Refuse("is a NumPy array in Fortran order. Save tokens.ravel()");
  }
  return CheckSize({.offset = static_cast<int64_t>(start + length),
                    .count = count,
                    .width = width,
                    .is_signed = type[2] == 'i'},
                   bytes);
}

// Read as uint16, wider ids alternate between a low half and a high half that is next to nothing.
bool SeemsWider(std::string_view bytes) {
  if (bytes.size() < 256) return false;  // Too few to tell.
  uint16_t low = 0;
  uint16_t high = 0;
  for (size_t at = 0; at + 4 <= std::min<size_t>(bytes.size(), 4096); at += 4) {
    if (Load<int32_t>(bytes, at) < 0 && Load<int32_t>(bytes, at) >= -100) continue;  // A label.
    low = std::max(low, Load<uint16_t>(bytes, at));
    high = std::max(high, Load<uint16_t>(bytes, at + 2));
  }
  return high == 0 || (high < 16 && low >= 256);
}

// Whether every four bytes are a float32 that could be an id.
bool SeemsFloats(std::string_view start) {
  for (size_t at = 0; at + 4 <= start.size(); at += 4) {
    const auto id = Load<float>(start, at);
    if (!(id >= 0 && id < 1 << 24) || id != std::floor(id)) return false;
  }
  return true;
}

// Returns the refusal for a .bin file that seems to hold something other than tokens, or else an
// empty string. Bare uint16 tokens have no signature, so they are recognized by elimination.
std::string_view OtherContents(std::string_view bytes) {
  const std::string_view start = bytes.substr(0, 4096);
  if (start.size() < 256) return {};  // Too few to tell.
  if (std::ranges::all_of(
          start,
          [](char byte) { return !absl::ascii_iscntrl(byte) || absl::ascii_isspace(byte); }) &&
      WellFormedPrefix(start) + 4 > start.size()) {
    return "is text, but a .bin file holds tokens. Name it .txt or .jsonl";
  }
  if (start.starts_with("LITPKDS"))
    return "is a packed dataset of lit-gpt. Save its tokens with numpy.save";
  if (start.substr(4).starts_with(std::string_view("\0\0\0\0{\"", 6))) {
    return "is a safetensors file. Save its tokens with numpy.save";
  }
  const std::string_view head = start.substr(0, 256);
  if (start[0] == '\x80' &&
      (absl::StrContains(head, "numpy") || absl::StrContains(head, "protocol_version"))) {
    return "is a pickle. Save its tokens with numpy.save";
  }
  if (SeemsFloats(start)) return "seems to hold floats. Save tokens.astype('<i4') with numpy.save";
  return {};
}

}  // namespace

bool HasTokenHeader(std::string_view bytes) {
  return bytes.starts_with(kNumPyMagic) || IsLlmc(bytes);
}

bool IsMegatronIndex(std::string_view bytes) {
  return bytes.starts_with(std::string_view("MMIDIDX\0\0", 9));
}

absl::StatusOr<TokenLayout> ReadTokenLayout(std::string_view bytes) {
  if (bytes.starts_with(kNumPyMagic)) return ReadNumPy(bytes);
  if (IsLlmc(bytes)) return ReadLlmc(bytes);
  if (SeemsWider(bytes)) {
    return Refuse(
        "seems to hold 32- or 64-bit integers, but a .bin file without a header holds uint16. Save "
        "the tokens with numpy.save('tokens.npy', tokens), or put Megatron's .idx file beside it");
  }
  if (const std::string_view other = OtherContents(bytes); !other.empty()) return Refuse(other);
  if (bytes.size() % 2 != 0) {
    return Refuse("has an odd number of bytes (", bytes.size(),
                  "), so it is cut off or does not hold uint16 tokens");
  }
  return TokenLayout{.count = std::ssize(bytes) / 2};
}

absl::StatusOr<TokenLayout> ReadMegatronLayout(std::string_view index, int64_t data_bytes) {
  // After the header come each sequence's length in tokens, and then its offset in bytes.
  constexpr size_t kHeader = 34;
  if (!IsMegatronIndex(index) || index.size() < kHeader || Load<uint64_t>(index, 9) != 1) {
    return Refuse("is not a Megatron index of version 1");
  }
  const auto type = Load<uint8_t>(index, 17);
  constexpr int kWidths[] = {0, 1, 1, 2, 4, 8, 0, 0, 2};
  if (type > 8 || kWidths[type] == 0) {
    return Refuse("is a Megatron index of type ", static_cast<int>(type),
                  ", which is not integers");
  }
  const int width = kWidths[type];
  const auto sequences = Load<uint64_t>(index, 18);
  if (sequences > (index.size() - kHeader) / 12) {
    return Refuse("is cut off: it is too short for ", sequences, " sequences");
  }
  uint64_t end = 0;
  if (sequences > 0) {
    end = Load<uint64_t>(index, kHeader + 12 * sequences - 8) +
          uint64_t{Load<uint32_t>(index, kHeader + 4 * sequences - 4)} * width;
  }
  if (end != static_cast<uint64_t>(data_bytes) || data_bytes % width != 0) {
    return Refuse("describes ", end, " bytes of tokens, but its .bin file has ", data_bytes,
                  ". One of them is cut off, or they are not a pair");
  }
  return TokenLayout{
      .count = data_bytes / width, .width = width, .is_signed = type != 1 && type != 8};
}

}  // namespace baton::lm::internal
