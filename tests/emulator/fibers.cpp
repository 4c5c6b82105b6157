// `swapcontext` makes a system call at every switch, so it only gives each fiber its stack. After
// that they switch with `_longjmp`, whose fortified form would refuse to change stacks.
#undef _FORTIFY_SOURCE
#if defined(__APPLE__)
#define _XOPEN_SOURCE 600
#pragma clang diagnostic ignored "-Wdeprecated-declarations"
#endif

#include "emulator/fibers.hpp"

#include <ucontext.h>

#include <array>
#include <csetjmp>
#include <memory>

namespace tilemul::emulator::fibers {
namespace {

// Unoptimised kernels keep many copies of their sums. The odd part spreads the stacks' tops over
// the cache's sets.
constexpr std::size_t stack_bytes = 128 * 1024 + 1088;

struct Fiber {
  std::jmp_buf base;   // Where the body is called.
  std::jmp_buf place;  // Where it yielded.
  void (*body)() = nullptr;
  bool has_stack = false;
  bool is_fresh = true;
};

std::array<Fiber, most> all;
std::jmp_buf scheduler;
Fiber* running = nullptr;

char* memory() {
  static const std::unique_ptr<char[]> bytes(new char[most * stack_bytes]);  // Left untouched.
  return bytes.get();
}

void enter() {
  _setjmp(running->base);
  running->body();
  _longjmp(scheduler, 1);
}

void enter_new_stack(int index) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = memory() + index * stack_bytes;
  context.uc_stack.ss_size = stack_bytes;
  context.uc_link = nullptr;
  makecontext(&context, enter, 0);
  running->has_stack = true;
  setcontext(&context);
}

}  // namespace

std::span<const char> stacks() { return {memory(), most * stack_bytes}; }

void restart(int index, void (*body)()) {
  all.at(index).body = body;
  all.at(index).is_fresh = true;
}

void resume(int index) {
  running = &all.at(index);
  if (_setjmp(scheduler) != 0) return;
  if (!running->is_fresh) _longjmp(running->place, 1);
  running->is_fresh = false;
  if (running->has_stack) _longjmp(running->base, 1);
  enter_new_stack(static_cast<int>(running - all.data()));
}

void yield() {
  if (_setjmp(running->place) == 0) _longjmp(scheduler, 1);
}

}  // namespace tilemul::emulator::fibers
