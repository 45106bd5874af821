// A thread pool, with a thread for each core that this process may use.
//
//   Workers workers;
//   std::future<int> count = workers.Run([&] { return Count(text); });
#ifndef BATON_LM_DATA_WORKERS_H_
#define BATON_LM_DATA_WORKERS_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

namespace baton::lm::internal {

int AvailableCores();

class Workers {
 public:
  Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  // Waits for the tasks that have started, and drops the others.
  ~Workers();

  size_t size() const { return threads_.size(); }

  template <typename Fn, typename Result = std::invoke_result_t<Fn&>>
  std::future<Result> Run(Fn fn) {
    const auto task = std::make_shared<std::packaged_task<Result()>>(std::move(fn));
    std::future<Result> result = task->get_future();
    const std::scoped_lock lock(mutex_);
    tasks_.emplace_back([task] { (*task)(); });
    changed_.notify_one();
    return result;
  }

 private:
  void Work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace baton::lm::internal

#endif  // BATON_LM_DATA_WORKERS_H_
