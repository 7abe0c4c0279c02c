// Crashes inside the library, to show what a crash looks like: it runs a model without checking that it was loaded.
#include <tinynet/tinynet.h>

int main() {
  float pixels[64] = {}, odds[10];
  tinynet_run(tinynet_load("no such model"), pixels, odds);
  return odds[0] > 0;
}
