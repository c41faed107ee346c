#include "gdn/Tools/Tools.h"

int main(int argc, char **argv) { return gdn::runOpt(argc, argv); }
