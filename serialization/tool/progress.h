// Shows on stderr how far long work has come.
#ifndef BATON_SERIALIZATION_TOOL_PROGRESS_H_
#define BATON_SERIALIZATION_TOOL_PROGRESS_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <utility>

namespace baton::serialization::internal {

// Silent for the first second. A terminal then gets one line that is redrawn and finally erased,
// and a log gets a line now and then.
class Progress {
 public:
  explicit Progress(std::string verb) : verb_(std::move(verb)) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { Erase(); }

  void Show(int64_t done_bytes, int64_t total_bytes);
  // Makes room for other output.
  void Erase();

 private:
  using Clock = std::chrono::steady_clock;

  std::string verb_;
  Clock::time_point next_ = Clock::now() + std::chrono::seconds(1);
  bool drawn_ = false;
};

}  // namespace baton::serialization::internal

#endif  // BATON_SERIALIZATION_TOOL_PROGRESS_H_
