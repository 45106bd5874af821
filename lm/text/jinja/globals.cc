#include "baton/lm/text/jinja/globals.h"

#include <cstdint>
#include <string>
#include <utility>

#include "absl/time/civil_time.h"
#include "absl/time/time.h"
#include "baton/lm/text/jinja/arguments.h"
#include "baton/lm/text/jinja/budget.h"
#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/printing.h"

namespace baton::lm::internal::jinja {
namespace {

// The clock stands still, so that a resumed run gets the same tokens. This is the date that
// Llama 3's templates print when they have no clock.
constexpr absl::CivilDay kToday(2024, 7, 26);

// The limit of Jinja's sandbox.
constexpr size_t kLongestRange = 100'000;

Value Range(const Arguments& arguments) {
  const auto [first, second, third] = arguments.Bind({"start", "stop", "step"}, 1);
  const int64_t stop = (second ? second : first)->integer();
  const int64_t step = third ? third->integer() : 1;
  if (step == 0) Fail("a range's step cannot be zero");
  Items items;
  for (int64_t i = second ? first->integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kLongestRange)
      Fail("the sandbox limits a range to ", kLongestRange, " items");
    items.push_back(Value::Int(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::Sequence(Kind::kRange, std::move(items));
}

// The entries that Python's `dict` makes of its arguments.
Entries EntriesOf(const Arguments& arguments) {
  if (arguments.positional.size() > 1) Fail("'", arguments.callee, "' takes one dict at most");
  Entries entries;
  for (const Value& source : arguments.positional) {
    if (source.is(Kind::kUndefined)) source.FailAs("a dict");
    if (source.is(Kind::kDict)) {
      entries = source.entries();
      continue;
    }
    for (const Value& item : source.Iterate()) {
      const Items pair = item.Iterate();
      if (pair.size() != 2) Fail("'", arguments.callee, "' needs pairs");
      Store(entries, pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) Store(entries, Value::String(name), value);
  Budget::Spend(2 + 2 * entries.size());
  return entries;
}

Value StrftimeNow(const Arguments& arguments) {
  const std::string format = arguments.Bind({"format"}, 1)[0]->string();
  const absl::Time now = absl::FromCivil(kToday, absl::UTCTimeZone());
  std::string out;
  for (size_t i = 0; i < format.size(); ++i) {
    std::string piece = format.substr(i, format[i] != '%' ? 1 : format[i + 1] == '-' ? 3 : 2);
    i += piece.size() - 1;
    if (piece[0] == '%') {
      if (piece.size() == 1 ||
          std::string_view("aAbBdeFHIjmMpSTyY%").find(piece.back()) == std::string_view::npos) {
        Refuse("the date format '", piece, "'");
      }
      piece = absl::FormatTime(piece, now, absl::UTCTimeZone());
    }
    Append(out, piece);
  }
  return Value::String(std::move(out));
}

Value RaiseException(const Arguments& arguments) {
  Fail("the template raised an error: ", Str(*arguments.Bind({"message"}, 1)[0]));
}

}  // namespace

std::optional<Value> FindGlobal(std::string_view name, std::list<Entries>& namespaces) {
  if (name == "range") return Value::Function(Range);
  if (name == "raise_exception") return Value::Function(RaiseException);
  if (name == "strftime_now") return Value::Function(StrftimeNow);
  if (name == "dict") {
    return Value::Function(
        [](const Arguments& arguments) { return Value::Dict(EntriesOf(arguments)); });
  }
  if (name == "namespace") {
    return Value::Function([&namespaces](const Arguments& arguments) {
      return Value::Namespace(&namespaces.emplace_back(EntriesOf(arguments)));
    });
  }
  if (name == "cycler" || name == "joiner" || name == "lipsum") Refuse("the function '", name, "'");
  return std::nullopt;
}

}  // namespace baton::lm::internal::jinja
