#include "baton/module/seeds.h"

#include <ATen/Context.h>

#include <mutex>

namespace baton::module {
namespace {

// The output function of SplitMix64. Abseil's hash differs from process to process.
uint64_t Scramble(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

void SeedGenerator(uint64_t seed, c10::Device device) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::lock_guard lock(generator.mutex());
  generator.set_current_seed(seed);
}

}  // namespace

uint64_t DeriveSeed(uint64_t seed, uint64_t part) { return Scramble(Scramble(seed) ^ part); }

uint64_t DeriveSeed(uint64_t seed, std::string_view part) {
  for (const char c : part) seed = DeriveSeed(seed, static_cast<unsigned char>(c));
  return DeriveSeed(seed, part.size());
}

void SeedGenerators(uint64_t seed, c10::Device device) {
  SeedGenerator(seed, c10::kCPU);
  if (!device.is_cpu()) SeedGenerator(seed, device);
}

}  // namespace baton::module
