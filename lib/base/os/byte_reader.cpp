#include "base/os/byte_reader.h"

#include <zlib.h>

#include "base/error.h"

namespace prefopt {
namespace {

constexpr int64_t kPieceBytes = 1 << 16;
constexpr int kGzipWindow = 16 + MAX_WBITS;

}  // namespace

ByteReader::ByteReader(const fs::path& path) : file_(path, File::Mode::read), input_(read_piece()) {
  if (!input_.starts_with("\x1F\x8B")) return;
  inflater_ = std::make_unique<z_stream>();
  if (inflateInit2(inflater_.get(), kGzipWindow) != Z_OK) throw std::bad_alloc();
}

ByteReader::~ByteReader() {
  if (inflater_) inflateEnd(inflater_.get());
}

std::string ByteReader::read_piece() {
  std::string piece(kPieceBytes, '\0');
  int64_t size = 0;
  for (int64_t count = 1; count > 0 && size < kPieceBytes; size += count)
    count = file_.read_some(&piece[size], kPieceBytes - size);
  piece.resize(size);
  return piece;
}

std::string ByteReader::next() {
  for (;;) {
    if (input_.empty()) input_ = read_piece();
    if (!inflater_ || (input_.empty() && !within_stream_)) return std::exchange(input_, {});
    if (std::string piece = inflate_piece(); !piece.empty()) return piece;
  }
}

std::string ByteReader::inflate_piece() {
  // Some archivers pad with zeros.
  if (!within_stream_ && input_.erase(0, input_.find_first_not_of('\0')).empty()) return {};
  std::string piece(kPieceBytes, '\0');
  inflater_->next_in = reinterpret_cast<Bytef*>(input_.data());
  inflater_->avail_in = input_.size();
  inflater_->next_out = reinterpret_cast<Bytef*>(piece.data());
  inflater_->avail_out = piece.size();
  const int status = inflate(inflater_.get(), Z_NO_FLUSH);
  if (status != Z_OK && status != Z_STREAM_END) {
    throw InputError(
        "{}: the file is cut off or damaged, or has other data after its gzip stream; copy or download it "
        "again",
        file_.path().string());
  }
  input_.erase(0, input_.size() - inflater_->avail_in);
  piece.erase(piece.size() - inflater_->avail_out);
  within_stream_ = status == Z_OK;
  if (!within_stream_) inflateReset(inflater_.get());
  return piece;
}

}  // namespace prefopt
