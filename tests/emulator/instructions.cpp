// What the lanes of a warp do together, in every dialect.
#include "emulator/instructions.hpp"

#include <cstring>
#include <map>

#include "core/text.hpp"
#include "emulator/block.hpp"
#include "mma/catalogue.hpp"
#include "mma/execute.hpp"

namespace tilemul::emulator {
namespace {

struct Exchange {
  void* value;
  int bytes;
  int source_lane;
  std::uint64_t offered;
};

struct Fragments {
  const char* instruction;
  const void* a;
  const void* b;
  void* c;
};

// An instruction's model, and the whole warp's registers.
struct Model {
  explicit Model(const mma::Instruction& instruction)
      : executor(instruction),
        a(instruction.a_words()),
        b(instruction.b.layout.words()),
        c(instruction.c.layout.words()) {}

  mma::Executor executor;
  std::vector<std::uint32_t> a;
  std::vector<std::uint32_t> b;
  std::vector<std::uint32_t> c;
};

// Names are told apart by their addresses, which last as long as the process.
Model& model_of(const char* name) {
  static std::map<std::pair<const char*, std::string>, Model> models;
  const std::pair key(name, Block::running().target().arch);
  if (const auto found = models.find(key); found != models.end()) return found->second;
  const mma::Instruction* instruction = mma::find_instruction(name, key.second);
  if (instruction == nullptr) Block::running().fault(concat(key.second, " has no ", name));
  return models.try_emplace(key, *instruction).first->second;
}

void multiply_together(std::span<void* const> lanes) {
  Model& model = model_of(static_cast<Fragments*>(lanes[0])->instruction);
  const auto share = [&](std::vector<std::uint32_t>& registers, std::size_t lane) {
    const std::size_t words = registers.size() / lanes.size();
    return std::as_writable_bytes(std::span(registers).subspan(lane * words, words));
  };
  const auto fill = [](std::span<std::byte> to, const void* from) {
    std::memcpy(to.data(), from, to.size());
  };
  for (std::size_t lane = 0; lane < lanes.size(); ++lane) {
    const auto& fragments = *static_cast<Fragments*>(lanes[lane]);
    fill(share(model.a, lane), fragments.a);
    fill(share(model.b, lane), fragments.b);
    fill(share(model.c, lane), fragments.c);
  }
  model.executor.run(model.a, model.b, model.c, model.c);
  for (std::size_t lane = 0; lane < lanes.size(); ++lane) {
    const std::span<std::byte> sums = share(model.c, lane);
    std::memcpy(static_cast<Fragments*>(lanes[lane])->c, sums.data(), sums.size());
  }
}

}  // namespace

void shuffle(void* value, int bytes, int source_lane) {
  Exchange mine{value, bytes, source_lane, 0};
  std::memcpy(&mine.offered, value, bytes);
  Block::running().join_warp("a shuffle", &mine, [](std::span<void* const> lanes) {
    for (void* lane : lanes) {
      const auto& exchange = *static_cast<Exchange*>(lane);
      const auto source = static_cast<std::size_t>(exchange.source_lane);
      if (source >= lanes.size()) Block::running().fault(concat("there is no lane ", source));
      std::memcpy(exchange.value, &static_cast<Exchange*>(lanes[source])->offered, exchange.bytes);
    }
  });
}

void multiply(const char* instruction, const void* a, const void* b, void* c) {
  Fragments mine{instruction, a, b, c};
  Block::running().join_warp(instruction, &mine, multiply_together);
}

}  // namespace tilemul::emulator
