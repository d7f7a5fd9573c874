/* The cells of recurrent layers. */
#pragma once
