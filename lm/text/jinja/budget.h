// The limits on a template, and the count of the work that a rendering has done.
//
//   const Budget budget(kMaxSteps);
//   Budget::Spend(items.size());  // Throws once the steps are used up.
#ifndef BATON_LM_TEXT_JINJA_BUDGET_H_
#define BATON_LM_TEXT_JINJA_BUDGET_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace baton::lm::internal::jinja {

// A step is one statement, expression or item, or `kBytesPerStep` bytes of text made or searched.
// Whatever allocates also spends, so the steps bound memory as well as time.
inline constexpr int64_t kMaxSteps = 20'000'000;
inline constexpr size_t kBytesPerStep = 32;
inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
// The largest size of any string, and of the output.
inline constexpr size_t kMaxTextBytes = size_t{16} << 20;
inline constexpr size_t kMaxItems = size_t{1} << 20;
// The deepest nesting of blocks and brackets in the source, and of lists and dicts in a value.
inline constexpr int kMaxNesting = 100;
// The deepest nesting of operators within an expression. While rendering, it limits operators,
// blocks and macro calls together.
inline constexpr int kMaxDepth = 500;

// Counts the calling thread's steps for as long as it lives. On a thread that has no `Budget`,
// `Spend` does nothing.
class Budget {
 public:
  explicit Budget(int64_t steps);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  static void Spend(size_t steps);
  static void SpendBytes(size_t bytes) { Spend(1 + bytes / kBytesPerStep); }

 private:
  int64_t limit_;
  int64_t left_;
  Budget* outer_;
};

// Counts one level of recursion in `depth` for as long as it lives.
class Nested {
 public:
  Nested(int& depth, int limit);
  ~Nested() { --depth_; }
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;

 private:
  int& depth_;
};

void CheckTextSize(size_t bytes);
void CheckItemCount(size_t items);
void CheckDepth(int depth, int limit);

// Appends `text` to `out`, and charges the budget. Throws `Error` if that exceeds a limit.
void Append(std::string& out, std::string_view text);

}  // namespace baton::lm::internal::jinja

#endif  // BATON_LM_TEXT_JINJA_BUDGET_H_
