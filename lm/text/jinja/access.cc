#include "baton/lm/text/jinja/access.h"

#include <cstdint>
#include <optional>

#include "baton/lm/text/jinja/error.h"
#include "baton/lm/text/jinja/methods.h"
#include "baton/lm/text/jinja/python_string.h"

namespace baton::lm::internal::jinja {

Value GetAttribute(const Value& object, std::string_view name) {
  if (object.is(Kind::kUndefined)) object.FailAs("an object");
  if (std::optional<Value> method = FindMethod(object, name)) return *std::move(method);
  if (object.is(Kind::kLoop)) return object.attributes()(name);
  // The sandbox hides attributes that start with an underscore, but not a dict's items.
  if (object.is(Kind::kDict) || (object.is(Kind::kNamespace) && !name.starts_with('_'))) {
    if (const Value* found = Lookup(object.entries(), name)) return *found;
  }
  return Value::Undefined(absl::StrCat("the ", object.type_name(), " has no '", name, "'"));
}

Value GetItem(const Value& object, const Value& key) {
  if (object.is(Kind::kUndefined)) object.FailAs("an object");
  if (object.is(Kind::kDict)) {
    const Value* found = key.is(Kind::kString) ? Lookup(object.entries(), key.string())
                                               : Lookup(object.entries(), key);
    if (found != nullptr) return *found;
  }
  if (key.is(Kind::kString)) return GetAttribute(object, key.string());
  if (key.is_integer() && (object.is_indexed() || object.is(Kind::kString))) {
    const auto size = static_cast<int64_t>(object.Length());
    const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
    if (index >= 0 && index < size) {
      if (object.is_indexed()) return object.items()[index];
      std::string_view text = object.string();
      for (int64_t i = 0; i < index; ++i) TakeCharacter(text);
      const std::string_view character = TakeCharacter(text);
      return object.is_markup() ? Value::Markup(std::string(character)) : Value::String(character);
    }
  }
  return Value::Undefined(absl::StrCat("the ", object.type_name(), " has no such item"));
}

}  // namespace baton::lm::internal::jinja
