// Packed weights of 16, 8 or 4 bits, and their product with activations.
#pragma once

#include "matrix.h"
#include "quantised.h"

namespace mortise {

// The input of a linear map. `Linear::prepare` makes the blocks from the values, if its weights are quantised.
struct Activations {
  Matrix<Operand> values;
  Matrix<ActivationBlock> blocks;

  void reshape(int rows, int columns) { values.reshape(rows, columns), blocks.reshape(rows, columns / kBlock); }
};

// A stack of linear maps, such as one for each layer, each cut into panels of kTileColumns outputs.
struct Linear {
  void* weights;        // [maps, panels], each as [inputs / 2, kTileColumns, 2] of bfloat16 or as a `QuantisedPanel`
  int8_t* codes;        // [maps, panels, inputs / kBlock, kTileColumns], if quantised
  float* units;         // [maps, panels], if quantised
  const float* biases;  // [maps, panels, kTileColumns], or null
  int32_t panels, inputs, bits;

  bool is_quantised() const { return bits < 16; }
  size_t panel_size() const { return size_t(inputs) * kTileColumns; }

  QuantisedPanel quantised(size_t place) const {
    uint32_t* const words = static_cast<uint32_t*>(weights) + place * panel_bytes() / 4;
    return {words, codes + place * panel_size() / kBlock, units + place, inputs / kBlock, bits};
  }

  void prepare(Activations& input, int row) const {
    for (int block = 0; is_quantised() && block < inputs / kBlock; ++block)
      input.blocks[row][block] = ActivationBlock::of(input.values[row] + block * kBlock, bits);
  }

  // Copies a row that is prepared already.
  void copy(Activations& from, int row, Activations& to, int to_row) const {
    if (is_quantised())
      std::copy_n(from.blocks[row], inputs / kBlock, to.blocks[to_row]);
    else
      std::copy_n(from.values[row], inputs, to.values[to_row]);
  }

  // Writes the panel's outputs to their columns of `output`.
  void write(int map, int panel, Activations& input, int begin, int end, Matrix<float>& output) const {
    apply(map, panel, input, begin, end, [&](int row, Floats left, Floats right) {
      store(output[row] + panel * kTileColumns, left);
      store(output[row] + panel * kTileColumns + kLanes, right);
    });
  }

  // Calls finish(row, left, right) with the panel's outputs for each row of `input` from `begin` to `end`.
  template <class Finish>
  void apply(int map, int panel, Activations& input, int begin, int end, Finish finish) const {
    const size_t place = size_t(map) * panels + panel;
    const float unit = is_quantised() ? units[place] : 1;
    const Floats left_bias = biases ? load<Floats>(biases + place * kTileColumns) : Floats{};
    const Floats right_bias = biases ? load<Floats>(biases + place * kTileColumns + kLanes) : Floats{};
    // The first tile would wait for memory and the others leave it idle, so each fetches a part of the next panel.
    Lookahead ahead{uintptr_t(weights) + place * panel_bytes() + prefetch_distance(end - begin),
                    size_t(ceil_div(Lookahead::kStepBytes, ceil_div(end - begin, kTileRows)))};
    cut_into_tiles(end - begin, [&](int height, int first) {
      Tile<kTileRows> sums{};
      multiply(place, input, begin + first, height, ahead, sums);
      ahead.address += panel_bytes() / Lookahead::kStepBytes * ahead.advance;
      for (int row = 0; row < height; ++row)
        finish(begin + first + row, multiply_add(sums.left[row], splat(unit), left_bias),
               multiply_add(sums.right[row], splat(unit), right_bias));
    });
  }

  // The weights of one output, which for an embedding are a token's vector.
  void read_row(int output, float* to) const {
    if (is_quantised()) return quantised(output / kTileColumns).read(output % kTileColumns, to);
    const Bf16* from = plain(output / kTileColumns) + output % kTileColumns * 2;
    for (int input = 0; input < inputs; ++input) to[input] = widen(from[input / 2 * 2 * kTileColumns + input % 2]);
  }

 private:
  size_t panel_bytes() const { return panel_size() * bits / 8; }
  const Bf16* plain(size_t place) const { return static_cast<const Bf16*>(weights) + place * panel_size(); }

  size_t prefetch_distance(int rows) const {
    if (rows > kTileRows) return panel_bytes();
    // A short tile of bfloat16 only waits for memory, and then the processor's own prefetcher does better alone.
    return is_quantised() || rows > kTileRows / 2 ? 4096 : 0;
  }

  // Not inlined, so that the kernels are compiled once and not for each use.
  __attribute__((noinline)) void multiply(size_t place, Activations& input, int first, int rows, Lookahead ahead,
                                          Tile<kTileRows>& sums) const {
    with_height(rows, [&](auto height) {
      constexpr int kRows = decltype(height)::kRows;
      if (bits == 8) return quantised(place).multiply<8, kRows>(input.blocks, first, ahead, sums);
      if (bits == 4) return quantised(place).multiply<4, kRows>(input.blocks, first, ahead, sums);
      multiply_plain<kRows>(place, input.values, first, ahead, sums);
    });
  }

  template <int Rows>
  void multiply_plain(size_t place, Matrix<Operand>& input, int first, Lookahead ahead, Tile<kTileRows>& to) const {
    Tile<Rows> sums{};
    const size_t stride = input.stride();
    const Operand* a = input[first];
    for (const Bf16 *b = plain(place), *end = b + panel_size(); b < end; b += 2 * kTileColumns, a += 2) {
      ahead.step();
      sums.add(a, stride, b, b + kTileColumns);
    }
    sums.each_row([&](int row, Floats left, Floats right) { to.left[row] = left, to.right[row] = right; });
  }
};

}  // namespace mortise
