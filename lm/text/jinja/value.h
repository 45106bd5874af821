// A Python value as a template sees it. Copies share their contents.
//
//   const Value roles = Value::List({Value::String("user"), Value::String("assistant")});
//   for (const Value& role : roles.Iterate()) std::cout << role.string();
//
// Values cannot form a cycle, so they are freed by counting references. The only one that a
// template can change, a namespace, belongs to the rendering that made it.
#ifndef BATON_LM_TEXT_JINJA_VALUE_H_
#define BATON_LM_TEXT_JINJA_VALUE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baton::lm::internal::jinja {

class Value;
struct Arguments;
using Items = std::vector<Value>;
// The keys and values of a dict or a namespace, in the order of insertion.
using Entries = std::vector<std::pair<Value, Value>>;
using Callable = std::function<Value(const Arguments&)>;
using Attributes = std::function<Value(std::string_view name)>;

enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kList,
  kTuple,
  kRange,
  kView,       // What a dict's `keys`, `values` and `items` give.
  kGenerator,  // What filters such as `map` give. It is always true, and can be read once.
  kDict,
  kNamespace,
  kLoop,
  kFunction,
};

class Value {
 public:
  Value() = default;

  // Jinja's undefined value. `why` is the error message if it is used where a value is needed.
  static Value Undefined(std::string why);
  static Value None() { return Value(Kind::kNone); }
  static Value Bool(bool value);
  static Value Int(int64_t value);
  static Value Float(double value);
  static Value String(std::string text);
  static Value String(std::string_view text) { return String(std::string(text)); }
  // A string that the `safe` filter marked. Python escapes whatever is added to one.
  static Value Markup(std::string text);
  static Value List(Items items) { return Sequence(Kind::kList, std::move(items)); }
  static Value Tuple(Items items) { return Sequence(Kind::kTuple, std::move(items)); }
  // `kind` must be one of the kinds from `kList` to `kGenerator`.
  static Value Sequence(Kind kind, Items items);
  // The keys of `entries` must be distinct.
  static Value Dict(Entries entries);
  // `entries` must outlive the value.
  static Value Namespace(Entries* entries);
  static Value Loop(Attributes attributes);
  // `depth` is the nesting depth of any value that `callable` captures.
  static Value Function(Callable callable, int depth = 0);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integer() const { return is(Kind::kBool) || is(Kind::kInt); }
  bool is_number() const { return is_integer() || is(Kind::kFloat); }
  bool is_markup() const { return markup_; }
  // Whether `items()` may be called, and whether Python can also index them.
  bool has_items() const { return kind_ >= Kind::kList && kind_ <= Kind::kView; }
  bool is_indexed() const { return kind_ >= Kind::kList && kind_ <= Kind::kRange; }
  int depth() const { return depth_; }
  std::string_view type_name() const;

  // Each of these accessors throws `Error` for a value of another type.
  int64_t integer() const;
  double number() const;
  const std::string& string() const;
  const Items& items() const;
  const Entries& entries() const;  // For a dict or a namespace.
  Entries& namespace_entries() const;
  const Attributes& attributes() const;
  const Callable& callable() const;

  bool IsTrue() const;
  size_t Length() const;
  // Returns the items that a `for` loop would visit. This exhausts a generator.
  Items Iterate() const;
  // Consumes and returns a generator's next item, or returns nothing at its end.
  std::optional<Value> Next() const;
  // Like `Iterate`, for a filter that Python would run lazily. Since the order of reading would
  // then matter, any other use of the same generator is refused.
  Items IterateLazily() const;
  // Whether this value and `other` are the very same string, container or function.
  bool SharesWith(const Value& other) const { return data_ != nullptr && data_ == other.data_; }

  // Throws `Error`. The message is the reason why this value is undefined, or else names its type
  // and the type that is `wanted`.
  [[noreturn]] void FailAs(std::string_view wanted) const;

 private:
  explicit Value(Kind kind, std::shared_ptr<void> data = nullptr, int depth = 0);
  template <typename T>
  T& Data(bool valid, std::string_view wanted) const;

  Kind kind_ = Kind::kUndefined;
  bool markup_ = false;
  int depth_ = 0;
  int64_t bits_ = 0;  // A bool, an int or a float.
  std::shared_ptr<void> data_;
};

// Python's `==`.
bool Equal(const Value& left, const Value& right);

// Returns the value of `key`, or null if there is no such key.
const Value* Lookup(const Entries& entries, const Value& key);
const Value* Lookup(const Entries& entries, std::string_view key);

// Throws `Error` if Python could not hash `key`.
void CheckKey(const Value& key);
// Adds an entry, or replaces the value of one.
void Store(Entries& entries, const Value& key, Value value);

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_VALUE_H_
