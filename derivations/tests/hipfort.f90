! Prints whether HIP says that there is no device.
program count_devices
  use hipfort
  implicit none
  integer :: devices

  print '(a, l1)', 'no device: ', hipGetDeviceCount(devices) == hipErrorNoDevice
end program
