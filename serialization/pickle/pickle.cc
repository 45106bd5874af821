#include "baton/serialization/pickle/pickle.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "baton/serialization/pickle/literals.h"

namespace baton::serialization::pickle {
namespace {

// The names are those of Python's pickletools.
// clang-format off
enum class Op : uint8_t {
  kMark = '(', kStop = '.', kPop = '0', kPopMark = '1', kDup = '2', kFloat = 'F', kInt = 'I',
  kBinInt = 'J', kBinInt1 = 'K', kLong = 'L', kBinInt2 = 'M', kNone = 'N', kPersId = 'P',
  kBinPersId = 'Q', kReduce = 'R', kString = 'S', kBinString = 'T', kShortBinString = 'U',
  kUnicode = 'V', kBinUnicode = 'X', kAppend = 'a', kBuild = 'b', kGlobal = 'c', kDict = 'd',
  kEmptyDict = '}', kAppends = 'e', kGet = 'g', kBinGet = 'h', kInst = 'i', kLongBinGet = 'j',
  kList = 'l', kEmptyList = ']', kObj = 'o', kPut = 'p', kBinPut = 'q', kLongBinPut = 'r',
  kSetItem = 's', kTuple = 't', kEmptyTuple = ')', kSetItems = 'u', kBinFloat = 'G',
  kBinBytes = 'B', kShortBinBytes = 'C',
  kProto = 0x80, kNewObj, kExt1, kExt2, kExt4, kTuple1, kTuple2, kTuple3, kNewTrue, kNewFalse,
  kLong1, kLong4, kShortBinUnicode, kBinUnicode8, kBinBytes8, kEmptySet, kAddItems, kFrozenSet,
  kNewObjEx, kStackGlobal, kMemoize, kFrame, kByteArray8, kNextBuffer, kReadOnlyBuffer,
};
// clang-format on

// Objects that every graph starts with, because tensors use them over and over.
constexpr Ref kFalseRef = 1;
constexpr Ref kTrueRef = 2;
constexpr Ref kEmptyTupleRef = 3;
constexpr Ref kUnsetRef = UINT32_MAX;

}  // namespace

// The pickle machine. A pickle is a program for a stack machine. Each opcode pushes a value, or
// pops values to build a container or a call. MARK notes the stack's height, so that a later opcode
// can take everything above it. The memo is a table in which PUT stores an object and from which
// GET pushes it again, which is how sharing and cycles arise. STOP ends the program, with the root
// on top of the stack.
//
// Where Python would import a name (GLOBAL), call it (REDUCE) or set an object's state (BUILD),
// this machine only records that in a node of the graph. read/tree.h later decides what the nodes
// mean. The stack and the memo hold node indices, and strings point into the input unless they need
// decoding. Each opcode spends at least one unit of a budget of `max_objects`, and more if it takes
// much time or memory, which bounds what a hostile pickle can cost.
//
// After a failure every helper still returns something harmless, so that an opcode reads straight
// through and only the loop checks the status.
class Machine {
 public:
  Machine(std::string_view bytes, int64_t max_objects)
      : bytes_(bytes), limit_(std::min<int64_t>(max_objects, INT32_MAX)), budget_(limit_) {
    // Enough for a pickle of tensors, so that nothing regrows.
    const size_t expected = std::min<size_t>(bytes.size(), 1 << 26) / 8 + 8;
    graph_.nodes_.Reserve(expected);
    graph_.links_.Reserve(2 * expected);
    memo_.Reserve(expected);
    graph_.contents_.emplace_back();
    Add(Type::kNone, 0);
    Add(Type::kBool, 0);
    Add(Type::kBool, 1);
    Add(Type::kTuple, 0);
  }

  // A tensor takes some 30 opcodes, each too small to be worth a call.
  [[gnu::flatten]] absl::StatusOr<Graph> Run() && {
    while (status_.ok()) {
      opcode_at_ = at_;
      const auto op = static_cast<Op>(Number<uint8_t>());
      if (op == Op::kStop) {
        graph_.root_ = Pop();
        graph_.length_ = at_;
        if (status_.ok()) return std::move(graph_);
      }
      Step(op);
      if (--budget_ < 0) FailOverBudget();
    }
    return status_;
  }

 private:
  [[gnu::cold, gnu::noinline]] void Fail(std::string_view cause) {
    status_.Update(
        absl::DataLossError(absl::StrCat("corrupt pickle: ", cause, " at byte ", opcode_at_)));
  }

  [[gnu::cold, gnu::noinline]] void FailOverBudget() {
    status_.Update(absl::ResourceExhaustedError(absl::StrCat(
        "the pickle holds more than the limit of ", limit_, " objects (max_objects)")));
  }

  [[gnu::cold, gnu::noinline]] void FailCutOff() {
    status_.Update(absl::OutOfRangeError("the pickle is cut off (truncated)"));
  }

  std::string_view Take(uint64_t length) {
    if (length > bytes_.size() - at_) {
      FailCutOff();
      return {};
    }
    return {bytes_.data() + std::exchange(at_, at_ + length), length};
  }

  template <typename T>
  T Number() {
    T value = 0;
    const std::string_view bytes = Take(sizeof(T));
    if (!bytes.empty()) std::memcpy(&value, bytes.data(), sizeof(T));
    return value;
  }

  std::string_view Line() {
    const std::string_view line = Take(std::min(bytes_.find('\n', at_), bytes_.size()) - at_);
    Take(1);
    return line;
  }

  uint32_t LineIndex() {
    uint32_t index = 0;
    if (!absl::SimpleAtoi(Line(), &index)) Fail("a malformed memo index");
    return index;
  }

  Ref Add(Type type, int64_t number, uint32_t size = 0) {
    graph_.nodes_.Push({.type = type, .shared = false, .size = size, .number = number});
    return graph_.nodes_.size() - 1;
  }

  // Shares one node for each small integer, since offsets, sizes and strides are mostly the same
  // few numbers.
  Ref SmallInteger(uint8_t value) {
    Ref& ref = small_integers_[value];
    if (ref == kNoneRef) ref = Add(Type::kInt, value);
    return ref;
  }

  Ref AddText(Type type, std::string_view text) {
    if (text.size() > UINT32_MAX) Fail("a string of over 4 GiB");
    const Ref ref = Add(type, 0, text.size());
    graph_.nodes_[ref].text = text.data();
    return ref;
  }

  Ref AddDecoded(Type type, std::optional<std::string> text) {
    if (!text) Fail("a malformed literal");
    budget_ -= 2 + (text ? std::ssize(*text) / 16 : 0);
    return AddText(type, graph_.decoded_.emplace_back(std::move(text).value_or("")));
  }

  Ref AddInteger(std::string_view bytes) {
    const auto sign = [&](size_t i) { return (bytes[i] & 0x80) != 0 ? '\xff' : '\0'; };
    while (bytes.size() > 1 && bytes.back() == sign(bytes.size() - 2)) bytes.remove_suffix(1);
    if (bytes.size() > sizeof(int64_t)) return AddText(Type::kBigInt, bytes);
    if (bytes.empty()) return Add(Type::kInt, 0);
    int64_t value = sign(bytes.size() - 1) != 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return Add(Type::kInt, value);
  }

  Ref AddDecimal(std::string_view line) {
    if (line == "00") return kFalseRef;
    if (line == "01") return kTrueRef;
    if (int64_t value = 0; absl::SimpleAtoi(line, &value)) return Add(Type::kInt, value);
    budget_ -= std::ssize(line) * std::ssize(line) / 64;  // Decoding takes quadratic time.
    return AddInteger(graph_.text(AddDecoded(Type::kBytes, DecodeDecimal(line))));
  }

  Ref AddGlobal(std::string_view module, std::string_view name) {
    if (module == "__builtin__") module = "builtins";
    if (module == "copy_reg") module = "copyreg";
    return AddDecoded(Type::kGlobal, absl::StrCat(module, ".", name));
  }

  Ref AddLineGlobal() {
    const std::string_view module = Line();
    return AddGlobal(module, Line());
  }

  Ref AddMutable(Type type, Ref callable = kNoneRef, Ref arguments = kNoneRef) {
    if (type == Type::kCall && graph_.type(arguments) != Type::kTuple) {
      Fail("a call whose arguments are no tuple");
    }
    budget_ -= 4;  // A mutable object takes more memory than others.
    const Ref ref = Add(type, 0);
    graph_.nodes_[ref].call = {callable, arguments};
    return ref;
  }

  Graph::Contents& ContentsOf(Ref mutable_object) {
    uint32_t& place = graph_.nodes_[mutable_object].size;
    if (place == 0) {
      place = graph_.contents_.size();
      graph_.contents_.emplace_back();
    }
    return graph_.contents_[place];
  }

  // Moves the stack from `start` on into a new immutable object.
  Ref Collect(Type type, size_t start) {
    const Ref ref = Add(type, std::ssize(graph_.links_), stack_.size() - start);
    graph_.links_.PushAll(stack_.span().subspan(start));
    stack_.Truncate(start);
    return ref;
  }

  size_t Floor() const { return marks_.size() == 0 ? 0 : marks_.span().back(); }

  // Returns the stack index at which the top `count` objects start.
  size_t Last(size_t count) {
    if (stack_.size() - Floor() < count) FailAndPad(count);
    return stack_.size() - count;
  }

  [[gnu::cold, gnu::noinline]] void FailAndPad(size_t count) {
    Fail("too few objects on the stack");
    for (size_t i = 0; i < count; ++i) Push(kNoneRef);
  }

  void Push(Ref ref) { stack_.Push(ref); }
  void PushAgain(Ref ref) {
    graph_.nodes_[ref].shared = true;
    Push(ref);
  }
  Ref Top() { return stack_[Last(1)]; }
  Ref Pop() {
    const Ref ref = Top();
    stack_.Truncate(stack_.size() - 1);
    return ref;
  }

  size_t PopMark() {
    if (marks_.size() == 0) {
      Fail("a missing mark");
      return stack_.size();
    }
    const size_t mark = Floor();
    marks_.Truncate(marks_.size() - 1);
    return mark;
  }

  // Moves the stack from `start` on into `target`, which must be of `type` or an object.
  void Fill(Ref target, Type type, size_t start) {
    if (graph_.type(target) != type && graph_.type(target) != Type::kCall) {
      return Fail("items for an object that takes none");
    }
    if (type == Type::kDict && (stack_.size() - start) % 2 != 0) return Fail("a key with no value");
    Graph::Contents& contents = ContentsOf(target);
    std::vector<Ref>& to = type == Type::kDict ? contents.entries : contents.items;
    const std::span<const Ref> top = stack_.span().subspan(start);
    to.insert(to.end(), top.begin(), top.end());
    stack_.Truncate(start);
  }

  void Extend(Type type, size_t start) {
    Fill(start > Floor() ? stack_[start - 1] : kNoneRef, type, start);
  }

  void PushFilled(Type type) {
    const Ref ref = AddMutable(type);
    Fill(ref, type, PopMark());
    Push(ref);
  }

  void Put(uint32_t index) {
    const Ref ref = Top();
    index == memo_.size() ? memo_.Push(ref) : PutOutOfOrder(index, ref);
  }

  [[gnu::noinline]] void PutOutOfOrder(uint32_t index, Ref ref) {
    if (index < memo_.size()) {
      memo_[index] = ref;
    } else if (index < memo_.size() + 4) {  // Python 2 counts from 1.
      while (memo_.size() < index) memo_.Push(kUnsetRef);
      memo_.Push(ref);
    } else {
      sparse_memo_[index] = ref;
    }
  }

  void Get(uint32_t index) {
    if (index < memo_.size() && memo_[index] != kUnsetRef) return PushAgain(memo_[index]);
    GetSparse(index);
  }

  [[gnu::noinline]] void GetSparse(uint32_t index) {
    const auto found = sparse_memo_.find(index);
    if (found == sparse_memo_.end()) return Fail("a reference to an object that was never stored");
    PushAgain(found->second);
  }

  void PushCall() {
    const Ref arguments = Pop();
    Push(AddMutable(Type::kCall, Pop(), arguments));
  }

  void PushCallWithKeywords() {
    const Ref keywords = Pop();
    const std::span<const Ref> positional = graph_.items(Pop());
    const size_t start = stack_.size();
    budget_ -= std::ssize(positional);
    stack_.PushAll(positional);
    Push(keywords);
    Push(Collect(Type::kTuple, start));
    PushCall();
  }

  void PushInstance() {
    const size_t mark = PopMark();
    if (mark == stack_.size()) return Fail("an object with no class");
    Push(Collect(Type::kTuple, mark + 1));
    PushCall();
  }

  void Build() {
    const Ref state = Pop();
    const Ref target = Top();
    if (graph_.type(target) != Type::kCall) return Fail("state for something that is no object");
    ContentsOf(target).state = state;
  }

  void PushStackGlobal() {
    const Ref name = Pop();
    const Ref module = Pop();
    if (graph_.type(name) != Type::kString || graph_.type(module) != Type::kString) {
      return Fail("a class name that is no string");
    }
    Push(AddGlobal(graph_.text(module), graph_.text(name)));
  }

  void PushExtension(uint32_t code) {
    Push(AddGlobal("copyreg", absl::StrCat("extension_", code)));
  }

  template <typename Length>
  void PushText(Type type) {
    Push(AddText(type, Take(Number<Length>())));
  }

  void Step(Op op) {
    // clang-format off
    switch (op) {
      case Op::kProto: if (Number<uint8_t>() > 5) Fail("a protocol above 5"); return;
      case Op::kFrame: Number<uint64_t>(); return;
      case Op::kMark: return marks_.Push(stack_.size());
      case Op::kPop: if (stack_.size() > Floor()) Pop(); else PopMark(); return;
      case Op::kPopMark: return stack_.Truncate(PopMark());
      case Op::kDup: return PushAgain(Top());

      case Op::kNone: return Push(kNoneRef);
      case Op::kNewTrue: return Push(kTrueRef);
      case Op::kNewFalse: return Push(kFalseRef);
      case Op::kInt: case Op::kLong: return Push(AddDecimal(Line()));
      case Op::kBinInt: return Push(Add(Type::kInt, Number<int32_t>()));
      case Op::kBinInt1: return Push(SmallInteger(Number<uint8_t>()));
      case Op::kBinInt2: return Push(Add(Type::kInt, Number<uint16_t>()));
      case Op::kLong1: return Push(AddInteger(Take(Number<uint8_t>())));
      case Op::kLong4: return Push(AddInteger(Take(Number<uint32_t>())));
      case Op::kBinFloat:
        return Push(Add(Type::kFloat, static_cast<int64_t>(__builtin_bswap64(Number<uint64_t>()))));
      case Op::kFloat: {
        double value = 0;
        if (!absl::SimpleAtod(Line(), &value)) Fail("a malformed float");
        return Push(Add(Type::kFloat, std::bit_cast<int64_t>(value)));
      }

      case Op::kString: return Push(AddDecoded(Type::kOldString, DecodeQuoted(Line())));
      case Op::kUnicode: return Push(AddDecoded(Type::kString, DecodeRawUnicode(Line())));
      case Op::kShortBinString: return PushText<uint8_t>(Type::kOldString);
      case Op::kBinString: return PushText<uint32_t>(Type::kOldString);
      case Op::kShortBinUnicode: return PushText<uint8_t>(Type::kString);
      case Op::kBinUnicode: return PushText<uint32_t>(Type::kString);
      case Op::kBinUnicode8: return PushText<uint64_t>(Type::kString);
      case Op::kShortBinBytes: return PushText<uint8_t>(Type::kBytes);
      case Op::kBinBytes: return PushText<uint32_t>(Type::kBytes);
      case Op::kBinBytes8: case Op::kByteArray8: return PushText<uint64_t>(Type::kBytes);
      case Op::kNextBuffer: return Fail("a buffer that is kept outside the pickle");
      case Op::kReadOnlyBuffer: return;

      case Op::kEmptyTuple: return Push(kEmptyTupleRef);
      case Op::kTuple1: return Push(Collect(Type::kTuple, Last(1)));
      case Op::kTuple2: return Push(Collect(Type::kTuple, Last(2)));
      case Op::kTuple3: return Push(Collect(Type::kTuple, Last(3)));
      case Op::kTuple: return Push(Collect(Type::kTuple, PopMark()));
      case Op::kFrozenSet: return Push(Collect(Type::kFrozenSet, PopMark()));
      case Op::kEmptyList: return Push(AddMutable(Type::kList));
      case Op::kEmptyDict: return Push(AddMutable(Type::kDict));
      case Op::kEmptySet: return Push(AddMutable(Type::kSet));
      case Op::kList: return PushFilled(Type::kList);
      case Op::kDict: return PushFilled(Type::kDict);
      case Op::kAppend: return Extend(Type::kList, Last(1));
      case Op::kAppends: return Extend(Type::kList, PopMark());
      case Op::kSetItem: return Extend(Type::kDict, Last(2));
      case Op::kSetItems: return Extend(Type::kDict, PopMark());
      case Op::kAddItems: return Extend(Type::kSet, PopMark());

      case Op::kPut: return Put(LineIndex());
      case Op::kBinPut: return Put(Number<uint8_t>());
      case Op::kLongBinPut: return Put(Number<uint32_t>());
      case Op::kMemoize: return Put(memo_.size() + sparse_memo_.size());
      case Op::kGet: return Get(LineIndex());
      case Op::kBinGet: return Get(Number<uint8_t>());
      case Op::kLongBinGet: return Get(Number<uint32_t>());

      case Op::kGlobal: return Push(AddLineGlobal());
      case Op::kStackGlobal: return PushStackGlobal();
      case Op::kExt1: return PushExtension(Number<uint8_t>());
      case Op::kExt2: return PushExtension(Number<uint16_t>());
      case Op::kExt4: return PushExtension(Number<uint32_t>());
      case Op::kReduce: case Op::kNewObj: return PushCall();
      case Op::kNewObjEx: return PushCallWithKeywords();
      case Op::kObj: return PushInstance();
      case Op::kInst: {
        const Ref type = AddLineGlobal();
        return Push(AddMutable(Type::kCall, type, Collect(Type::kTuple, PopMark())));
      }
      case Op::kBuild: return Build();
      case Op::kPersId: Push(AddText(Type::kString, Line())); [[fallthrough]];
      case Op::kBinPersId: return Push(Collect(Type::kPersistent, Last(1)));
      default: return Fail(absl::StrCat("unknown opcode ", static_cast<int>(op)));
    }
    // clang-format on
  }

  const std::string_view bytes_;
  const int64_t limit_;
  int64_t budget_;
  size_t at_ = 0;
  size_t opcode_at_ = 0;
  absl::Status status_;
  Graph graph_;
  std::array<Ref, 256> small_integers_ = {};
  Array<Ref> stack_;
  Array<uint32_t> marks_;
  Array<Ref> memo_;
  absl::flat_hash_map<uint32_t, Ref> sparse_memo_;
};

absl::StatusOr<Graph> Parse(std::string_view bytes, int64_t max_objects) {
  return Machine(bytes, max_objects).Run();
}

}  // namespace baton::serialization::pickle
