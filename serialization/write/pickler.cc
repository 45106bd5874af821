#include "baton/serialization/write/pickler.h"

#include <bit>
#include <cstddef>
#include <utility>

#include "absl/strings/str_cat.h"
#include "baton/serialization/write/output.h"

namespace baton::serialization::internal {

Pickler& Pickler::Op(char opcode, uint64_t operand, int width) {
  AppendLittleEndian(Op(opcode).bytes_, operand, width);
  return *this;
}

Pickler& Pickler::Int(int64_t value) {
  if (std::in_range<uint8_t>(value)) return Op('K', value, 1);
  if (std::in_range<uint16_t>(value)) return Op('M', value, 2);
  if (std::in_range<int32_t>(value)) return Op('J', value, 4);
  std::string digits;
  AppendLittleEndian(digits, value, 8);
  return Long(digits);
}

Pickler& Pickler::Long(std::string_view twos_complement) {
  const size_t size = twos_complement.size();
  (size < 256 ? Op('\x8a', size, 1) : Op('\x8b', size, 4)).bytes_.append(twos_complement);
  return *this;
}

Pickler& Pickler::Float(double value) {
  Op('G');
  const auto bits = std::bit_cast<uint64_t>(value);
  for (int shift = 56; shift >= 0; shift -= 8) bytes_.push_back(static_cast<char>(bits >> shift));
  return *this;
}

Pickler& Pickler::String(std::string_view utf8) {
  Op('X', utf8.size(), 4).bytes_.append(utf8);
  return *this;
}

Pickler& Pickler::Word(std::string_view utf8) {
  if (const auto known = words_.find(utf8); known != words_.end()) return Get(known->second);
  words_.emplace(utf8, String(utf8).Put());
  return *this;
}

// Protocol 2 has no opcode for bytes, so Python writes them as text to encode. Its own form for
// empty ones is a call of `bytes`, which `weights_only` refuses.
Pickler& Pickler::Bytes(std::string_view bytes) {
  std::string text;
  for (const char c : bytes) {
    const auto byte = static_cast<uint8_t>(c);
    if (byte >= 0x80) text.push_back(static_cast<char>(0xC0 | (byte >> 6)));
    text.push_back(static_cast<char>(byte >= 0x80 ? byte & 0xBF : byte));
  }
  return Global("_codecs", "encode").Mark().String(text).Word("latin1").Tuple().Reduce();
}

Pickler& Pickler::Global(std::string_view module, std::string_view name) {
  const auto [entry, fresh] = globals_.try_emplace(absl::StrCat(module, "\n", name, "\n"));
  if (!fresh) return Get(entry->second);
  Op('c').bytes_.append(entry->first);
  entry->second = Put();
  return *this;
}

Pickler& Pickler::Ints(absl::Span<const int64_t> values) {
  Mark();
  for (const int64_t value : values) Int(value);
  return Tuple();
}

uint32_t Pickler::Put() {
  memos_ < 256 ? Op('q', memos_, 1) : Op('r', memos_, 4);
  return memos_++;
}

Pickler& Pickler::Get(uint32_t memo) { return memo < 256 ? Op('h', memo, 1) : Op('j', memo, 4); }

std::string Pickler::Finish() && { return std::move(Op('.').bytes_); }

}  // namespace baton::serialization::internal
