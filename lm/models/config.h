// Reads a model's config.json for its family. A bad value gives a harmless one and is remembered as
// the error, so a family reads all its keys without checking each.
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

  explicit Config(nlohmann::json object);

  bool Has(std::string_view key) const { return object_.contains(key); }
  // The key's value as it stands, or null if it is absent.
  const nlohmann::json& Raw(std::string_view key) const;

  // Each of these gives `absent` for a key that is absent or null.
  // A whole number from 1 to `most`.
  int64_t Size(std::string_view key, int64_t absent, int64_t most = kLargestSize);
  // A number from 0 to below 1.
  double Fraction(std::string_view key, double absent);
  // A number above 0.
  double Positive(std::string_view key, double absent);
  bool Flag(std::string_view key, bool absent);

  // Refuses a key that is there and has none of the `implemented` values.
  void Expect(std::string_view key, std::initializer_list<nlohmann::json> implemented);

  // Makes the error "KEY is VALUE, but WHY", unless there is one already.
  void Refuse(std::string_view key, std::string_view why);

  // The object under `key`, or an empty one for null. It shares this one's error and values.
  Config Section(std::string_view key);

  const absl::Status& status() const { return shared_->status; }

  // Every number and flag that was asked for, by its key.
  const std::map<std::string, std::string>& values() const { return shared_->values; }

 private:
  struct Shared {
    absl::Status status;
    std::map<std::string, std::string> values;
  };

  template <typename T>
  T Take(std::string_view key, T absent, bool valid, std::string_view requirement);

  nlohmann::json object_;
  std::string path_;  // Of a section, with a dot after it.
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace baton::lm

#endif  // BATON_LM_MODELS_CONFIG_H_
