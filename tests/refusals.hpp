// Expects a call to be refused.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "tilemul/error.hpp"

namespace tilemul {

inline void expect_error(const std::function<void()>& call, const std::string& words,
                         ErrorCode code = ErrorCode::invalid_argument) {
  try {
    call();
    ADD_FAILURE() << "nothing was refused, where this was expected: " << words;
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
    EXPECT_EQ(error.code(), code) << error.what();
  }
}

}  // namespace tilemul
