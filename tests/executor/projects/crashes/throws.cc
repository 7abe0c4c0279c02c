#include <stdexcept>

namespace net {
struct Layer {
    __attribute__((noinline)) void check(int size) const {
        if (size) throw std::runtime_error("no such layer");
    }
};
}  // namespace net

int main(int argc, char **) {
    net::Layer().check(argc);
    return 0;
}
