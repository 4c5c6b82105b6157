// Threads of control that take turns on the calling thread, each with a stack of its own.
#pragma once

#include <cstddef>
#include <span>

namespace tilemul::emulator::fibers {

constexpr int most = 1024;

// The memory of all the stacks.
std::span<const char> stacks();

// Makes a fiber begin `body` when it is next resumed. Whatever it was doing is dropped, without
// running destructors.
void restart(int index, void (*body)());

// Runs a fiber until it yields or its body returns.
void resume(int index);

// Returns from `resume`. Only a fiber may call it.
void yield();

}  // namespace tilemul::emulator::fibers
