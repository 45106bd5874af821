// Emits a pickle at protocol 2, with only the opcodes that `torch.load(weights_only=True)` knows.
// Like the machine that reads it, it works on a stack:
//
//   Pickler p;
//   p.Global("torch", "Size").Mark().Ints({2, 3}).Tuple().Reduce();  // torch.Size((2, 3))
//   std::string bytes = std::move(p).Finish();
#ifndef BATON_SERIALIZATION_WRITE_PICKLER_H_
#define BATON_SERIALIZATION_WRITE_PICKLER_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"

namespace baton::serialization::internal {

class Pickler {
 public:
  // The longest string or bytes that protocol 2 can hold, with room for the latter's encoding.
  static constexpr int64_t kMaxTextBytes = (int64_t{1} << 31) - 1;

  // Each of these pushes one value.
  Pickler& None() { return Op('N'); }
  Pickler& Bool(bool value) { return Op(value ? '\x88' : '\x89'); }
  Pickler& Int(int64_t value);
  Pickler& Long(std::string_view twos_complement);  // Little-endian, of any length.
  Pickler& Float(double value);
  Pickler& String(std::string_view utf8);
  Pickler& Word(std::string_view utf8);  // A string that recurs, and is written once.
  Pickler& Bytes(std::string_view bytes);
  Pickler& Global(std::string_view module, std::string_view name);  // Neither holds a newline.
  Pickler& Ints(absl::Span<const int64_t> values);                  // As a tuple.
  Pickler& EmptyTuple() { return Op(')'); }
  Pickler& EmptyList() { return Op(']'); }
  Pickler& EmptyDict() { return Op('}'); }

  // `Tuple`, `Appends` and `SetItems` take everything since the last `Mark`.
  Pickler& Mark() { return Op('('); }
  Pickler& Tuple() { return Op('t'); }
  Pickler& Appends() { return Op('e'); }
  Pickler& SetItems() { return Op('u'); }

  Pickler& Reduce() { return Op('R'); }        // callable, arguments -> result
  Pickler& NewObject() { return Op('\x81'); }  // class, arguments -> instance
  Pickler& Build() { return Op('b'); }         // instance, state -> instance
  Pickler& PersistentId() { return Op('Q'); }  // id -> what it names

  // Remembers the top of the stack, under a number with which `Get` pushes it again.
  uint32_t Put();
  Pickler& Get(uint32_t memo);

  std::string Finish() &&;

 private:
  Pickler& Op(char opcode) {
    bytes_.push_back(opcode);
    return *this;
  }
  Pickler& Op(char opcode, uint64_t operand, int width);

  std::string bytes_ = "\x80\x02";
  absl::flat_hash_map<std::string, uint32_t> globals_;
  absl::flat_hash_map<std::string, uint32_t> words_;
  uint32_t memos_ = 0;
};

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_WRITE_PICKLER_H_
