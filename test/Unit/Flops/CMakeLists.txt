# It links the shared library, and so sees only what its users see.
gdn_add_unit_test(FlopCounterTests FlopCounterTest.cpp LINK gdn)
