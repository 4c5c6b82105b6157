// What the tests that plan or compile for a GPU share.
#pragma once

#include <gtest/gtest.h>

#include "gpu/drivers/compiler.hpp"
#include "gpu/plan/plan.hpp"
#include "runtime/environment.hpp"
#include "tilemul/error.hpp"
#include "verify/trial.hpp"

namespace tilemul {

// The task of a case, whose operands lie on the device as they do on the host.
inline gpu::Task task_of(const verify::Trial& trial) {
  return gpu::make_task(make_problem(trial.call()), trial.test().options);
}

// Marks the test as skipped without NVRTC, or in CI as failed. The caller goes on.
inline void need_nvrtc() {
  try {
    gpu::compiler_for(Backend::cuda);
  } catch (const Error& error) {
    ASSERT_EQ(environment("TILEMUL_TEST_REQUIRE_NVRTC"), "") << error.what();
    GTEST_SKIP() << error.what();
  }
}

}  // namespace tilemul
