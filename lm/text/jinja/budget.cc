#include "baton/lm/text/jinja/budget.h"

#include "baton/lm/text/jinja/error.h"

namespace baton::lm::internal::jinja {
namespace {

thread_local Budget* current_budget = nullptr;

[[noreturn]] void PassLimit(int64_t limit, std::string_view unit) {
  throw Error(absl::StatusCode::kResourceExhausted,
              absl::StrCat("passed the limit of ", limit, " ", unit));
}

}  // namespace

Budget::Budget(int64_t steps) : limit_(steps), left_(steps), outer_(current_budget) {
  current_budget = this;
}

Budget::~Budget() { current_budget = outer_; }

void Budget::Spend(size_t steps) {
  Budget* budget = current_budget;
  if (budget == nullptr) return;
  budget->left_ -= static_cast<int64_t>(steps);
  if (budget->left_ < 0) PassLimit(budget->limit_, "steps");
}

Nested::Nested(int& depth, int limit) : depth_(depth) {
  CheckDepth(depth + 1, limit);
  ++depth_;
}

void CheckTextSize(size_t bytes) {
  if (bytes > kMaxTextBytes) PassLimit(kMaxTextBytes, "bytes of text");
}

void CheckItemCount(size_t items) {
  if (items > kMaxItems) PassLimit(kMaxItems, "items");
}

void CheckDepth(int depth, int limit) {
  if (depth > limit) PassLimit(limit, "levels of nesting");
}

void Append(std::string& out, std::string_view text) {
  CheckTextSize(out.size() + text.size());
  Budget::SpendBytes(text.size());
  out += text;
}

}  // namespace baton::lm::internal::jinja
