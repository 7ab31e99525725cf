// The aids of the vendor's x86 simulator. They do nothing here, as on the device.
#pragma once

#define X86SIM_TERMINATE_CURRENT_THREAD
#define X86SIM_KERNEL_NAME ""
