// The plumbing that the front ends share with the library: messages, rounding, files, the
// environment, and the thread pool. None of it knows of products or devices.
#pragma once

#include "core/arithmetic.hpp"
#include "core/join.hpp"
#include "core/text.hpp"
#include "runtime/borrowed_threads.hpp"
#include "runtime/environment.hpp"
#include "runtime/files.hpp"
#include "runtime/thread_pool.hpp"
