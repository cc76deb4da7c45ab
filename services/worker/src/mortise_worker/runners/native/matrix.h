// Rows of activations, and their norm.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "simd.h"

namespace mortise {

// Scratch memory, whose content is lost when it is reshaped.
template <class T>
class Matrix {
 public:
  void reshape(int rows, int columns) {
    // An odd number of cache lines, or the rows of a tile could all fall into one set of the cache.
    row_lines_ = ceil_div(columns * sizeof(T), sizeof(Line)) | 1;
    lines_.resize(std::max(lines_.size(), rows * row_lines_));
  }
  size_t row_bytes() const { return row_lines_ * sizeof(Line); }
  size_t stride() const {
    static_assert(sizeof(Line) % sizeof(T) == 0);
    return row_bytes() / sizeof(T);
  }
  T* operator[](int row) { return reinterpret_cast<T*>(lines_.data() + row * row_lines_); }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  std::vector<Line> lines_;
  size_t row_lines_ = 0;
};

// RMS normalisation. `to` may be `from`.
template <class T>
inline void normalise(const float* from, const float* weights, int size, float epsilon, T* to) {
  Floats squares{};
  for (int at = 0; at < size; at += kLanes) {
    const Floats values = load<Floats>(from + at);
    squares = multiply_add(values, values, squares);
  }
  const float scale = 1 / std::sqrt(sum_of(squares) / size + epsilon);
  for (int at = 0; at < size; at += kLanes)
    store(to + at, load<Floats>(from + at) * scale * load<Floats>(weights + at));
}

}  // namespace mortise
