#pragma once

// LibTorch has a CHECK macro too. This comes before its other headers, and keeps Catch2's.
#include <catch2/catch_test_macros.hpp>

#pragma push_macro("CHECK")
#undef CHECK
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <c10/util/Logging.h>
#pragma pop_macro("CHECK")
