// Opening, loading and saving in each format. Saves include their sync to disk.
#include <ATen/ops/ones.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <system_error>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "baton/module/values.h"
#include "baton/serialization/load.h"
#include "baton/serialization/open.h"
#include "baton/serialization/save.h"
#include "benchmark/benchmark.h"

namespace baton::serialization {
namespace {

// A checkpoint of `count` tensors in the temporary folder, for as long as this lives.
struct Checkpoint {
  Checkpoint(Format format, int64_t count, int64_t elements) : format(format) {
    for (int64_t i = 0; i < count; ++i) {
      tensors.insert(absl::StrCat("layers.", i, ".weight"), at::ones(elements));
    }
    bytes = count * elements * 4;
    status = Write();
  }
  ~Checkpoint() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  absl::Status Write() const { return Save(StateOf(tensors), path, {.format = format}); }

  Format format;
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / absl::StrCat("baton-benchmark-", getpid());
  module::NamedTensors tensors;
  int64_t bytes;
  absl::Status status;
};

template <typename Work>
void Run(benchmark::State& state, absl::Status status, const Work& work) {
  for ([[maybe_unused]] auto _ : state) status.Update(work());
  if (!status.ok()) state.SkipWithError(status.ToString());
}

void OpenMany(benchmark::State& state, Format format) {
  const Checkpoint file(format, state.range(0), 16);
  Run(state, file.status, [&] { return Open(file.path).status(); });
  state.SetItemsProcessed(state.iterations() * state.range(0));
}

void LoadLarge(benchmark::State& state, Format format) {
  const Checkpoint file(format, 64, 1 << 20);
  Run(state, file.status, [&] {
    const auto opened = Open(file.path, {.check_crc = state.range(0) != 0});
    return opened.ok() ? Load(*opened, file.tensors).status() : opened.status();
  });
  state.SetBytesProcessed(state.iterations() * file.bytes);
}

void SaveAll(benchmark::State& state, Format format) {
  const Checkpoint file(format, state.range(0), state.range(1));
  Run(state, file.status, [&] { return file.Write(); });
  state.SetBytesProcessed(state.iterations() * file.bytes);
}

#define BATON_BENCHMARK_FORMATS(function, arguments)             \
  BENCHMARK_CAPTURE(function, torch, Format::kTorch)             \
      ->arguments->UseRealTime()                                 \
      ->Unit(benchmark::kMillisecond);                           \
  BENCHMARK_CAPTURE(function, safetensors, Format::kSafetensors) \
      ->arguments->UseRealTime()                                 \
      ->Unit(benchmark::kMillisecond);                           \
  BENCHMARK_CAPTURE(function, dcp, Format::kDcp)                 \
      ->arguments->UseRealTime()                                 \
      ->Unit(benchmark::kMillisecond)

BATON_BENCHMARK_FORMATS(OpenMany, ArgName("tensors")->Arg(2'000)->Arg(20'000));
BATON_BENCHMARK_FORMATS(LoadLarge, ArgName("crc")->Arg(0)->Arg(1));
BATON_BENCHMARK_FORMATS(SaveAll,
                        ArgNames({"tensors", "elements"})->Args({64, 1 << 20})->Args({20'000, 16}));

}  // namespace
}  // namespace baton::serialization

BENCHMARK_MAIN();
