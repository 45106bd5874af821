// Reads a model's config.json, for `Family::describe`. A getter that meets a bad value records an
// error and returns its default. So a family reads all its keys without checking each, and the
// first error is reported afterwards.
//
//   const int64_t width = config.Size("hidden_size", /*absent=*/4096);
//   config.Expect("hidden_act", {"silu", "swish"});
//   if (width % 2 != 0) config.Refuse("hidden_size", "it must be even");
#ifndef BATON_LM_MODELS_CONFIG_H_
#define BATON_LM_MODELS_CONFIG_H_

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "nlohmann/json.hpp"

namespace baton::lm {

class Config {
 public:
  // Far above any real model's sizes, and low enough that no product of two overflows.
  static constexpr int64_t kLargestSize = 1 << 24;
  static constexpr int64_t kMostLayers = 4096;

  // `object` is the parsed config.json.
  explicit Config(nlohmann::json object);

  // Whether `key` is present, even if its value is null.
  bool Has(std::string_view key) const { return object_.contains(key); }
  // Returns the value of `key` unchecked, or JSON null if it is absent.
  const nlohmann::json& Raw(std::string_view key) const;

  // `Size`, `Fraction` and `Positive` return `absent` if the key is absent or null. For a value of
  // the wrong type or range, they record an error and return `absent`.
  //
  // Reads a whole number from 1 to `most`.
  int64_t Size(std::string_view key, int64_t absent, int64_t most = kLargestSize);
  // Reads a number that is at least 0 and below 1.
  double Fraction(std::string_view key, double absent);
  // Reads a number above 0.
  double Positive(std::string_view key, double absent);
  // Reads a boolean, or returns `absent` if the key is absent. Null is false, as in `transformers`.
  // For any other value, records an error and returns false.
  bool Flag(std::string_view key, bool absent);

  // Records an error if `key` is present with none of the `implemented` values. Null counts as a
  // value, so list `nullptr` to allow it. The list must not be empty, since the error names its
  // first value.
  void Expect(std::string_view key, std::initializer_list<nlohmann::json> implemented);

  // Records the `InvalidArgument` error "KEY is VALUE, but WHY", unless there is an error already.
  void Refuse(std::string_view key, std::string_view why);

  // Returns a reader for the object under `key`, which shares this reader's `status` and `values`.
  // The section is empty if the key is absent or null. Any other value that is not an object
  // records an error.
  Config Section(std::string_view key);

  // The first error that was recorded, or OK.
  const absl::Status& status() const { return shared_->status; }

  // Every number and flag that a getter has returned, as JSON text, by key. A key in a section is
  // "SECTION.KEY".
  const std::map<std::string, std::string>& values() const { return shared_->values; }

 private:
  struct Shared {
    absl::Status status;
    std::map<std::string, std::string> values;
  };

  template <typename T>
  T Take(std::string_view key, T absent, bool valid, std::string_view requirement);

  nlohmann::json object_;
  std::string path_;  // For a section, its key and a dot. Otherwise empty.
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace baton::lm

#endif  // BATON_LM_MODELS_CONFIG_H_
